"""`python child.py LIBRARY OPTION... < SOURCE` compiles a kernel to machine code, and prints the compiler's log.

It is a program of its own because a fault in the assembler ends the process, and a process can load only one NVRTC.
"""

import ctypes
import sys


def main(library, *options):
    nvrtc, program = ctypes.CDLL(library), ctypes.c_void_p()
    encoded = (ctypes.c_char_p * len(options))(*map(str.encode, options))
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), sys.stdin.buffer.read(), b"kernel.cu", 0, None, None)
    status = nvrtc.nvrtcCompileProgram(program, len(options), encoded)

    def read(what):
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        contents = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, contents)
        return contents.value

    sys.stdout.buffer.write(read("ProgramLog"))
    return status or not read("CUBIN").startswith(b"\x7fELF")


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
