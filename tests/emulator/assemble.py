"""`python assemble.py LIBRARY ARCHITECTURE < SOURCE > CUBIN` compiles a kernel as CuPy would, with any NVRTC.

It is a program of its own because a fault in the assembler ends the process, and a process can load only one NVRTC.
"""

import ctypes
import sys
from pathlib import Path

OPTIONS = "--std=c++17", "-ftz=true", "-default-device", "--ptxas-options=-v"


def main(library, architecture):
    (builtins,) = Path(library).parent.glob("libnvrtc-builtins.so.*")
    ctypes.CDLL(builtins)  # NVRTC asks for it by name alone
    nvrtc, program = ctypes.CDLL(library), ctypes.c_void_p()
    options = [option.encode() for option in (*OPTIONS, f"-arch=sm_{architecture}")]
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), sys.stdin.buffer.read(), b"kernel.cu", 0, None, None)
    status = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))

    def read(what):
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        contents = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, contents)
        return contents.raw

    sys.stderr.buffer.write(read("ProgramLog"))
    sys.stdout.buffer.write(read("CUBIN"))
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
