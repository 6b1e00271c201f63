"""The stand-in's arrays and array functions: NumPy's arithmetic under CuPy's rules.

An array refuses `__array__`, does not mix with NumPy's, and works only while its GPU is the current one.
"""

import inspect
import operator
import types
import weakref

import cupy as real_cupy
import numpy as np

VIEWS = {
    "reshape", "ravel", "view", "transpose", "swapaxes", "squeeze", "moveaxis", "expand_dims", "broadcast_to",
    "broadcast_arrays", "atleast_1d", "atleast_2d", "split", "flip", "astype", "ascontiguousarray",
}  # fmt: skip
QUERIES = {"may_share_memory", "result_type", "can_cast", "ndim", "shape", "size", "broadcast_shapes"}
SORTS = {"sort", "argsort", "lexsort"}  # Thrust's, which synchronise their stream
WAITING = {"nonzero", "flatnonzero", "argwhere", "unique", "bincount", "item", "tolist", "compress"} | SORTS
OPERATORS = "add sub mul truediv floordiv mod pow and or xor lshift rshift matmul".split()  # noqa: SIM905

# Every live allocation by address, for the kernels and cuBLAS calls that are given only addresses.
allocations = weakref.WeakValueDictionary()


class ndarray:
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, host, device):
        if host.dtype.kind in "OSUMm":
            raise ValueError(f"Unsupported dtype {host.dtype}")
        self.host, self.device = host, device

    shape = property(lambda self: self.host.shape)
    dtype = property(lambda self: self.host.dtype)
    ndim = property(lambda self: self.host.ndim)
    size = property(lambda self: self.host.size)
    strides = property(lambda self: self.host.strides)
    itemsize = property(lambda self: self.host.itemsize)
    nbytes = property(lambda self: self.host.nbytes)
    flags = property(lambda self: self.host.flags)
    T = property(lambda self: ndarray(self.host.T, self.device))
    real = property(lambda self: ndarray(self.host.real, self.device))
    imag = property(lambda self: ndarray(self.host.imag, self.device))
    __cuda_array_interface__ = property(lambda self: self.host.__array_interface__)

    @property
    def data(self):
        allocations[self.host.ctypes.data] = self.host
        return types.SimpleNamespace(ptr=self.host.ctypes.data)

    def __len__(self):
        return len(self.host)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __repr__(self):
        return repr(self.get())

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`")

    def __reduce__(self):
        return _unpickled, (self.get(),)

    def get(self, stream=None, order="C", out=None, blocking=True):
        record = self.device.emulator.record
        record.waits += blocking
        record.downloaded_bytes += self.nbytes
        if out is None:
            return self.host.copy(order)
        _check_copy(out, self)
        out[...] = self.host
        return out

    def set(self, arr, stream=None):
        _check_copy(arr, self)
        if not (self.flags.c_contiguous or self.flags.f_contiguous):
            raise RuntimeError("Cannot set to non-contiguous array")
        self.device.emulator.record.uploads += 1
        self.host[...] = arr

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __getitem__(self, key):
        return call(self.device.emulator, "getitem", operator.getitem, self, _Key(key))

    def __setitem__(self, key, value):
        call(self.device.emulator, "setitem", operator.setitem, self, _Key(key), value)

    def __getattr__(self, name):
        if name.startswith("_") or not hasattr(real_cupy.ndarray, name):
            raise AttributeError(name)
        method = getattr(np.ndarray, name)
        return lambda *arguments, **options: call(self.device.emulator, name, method, self, *arguments, **options)

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        if not all(isinstance(x, ndarray | np.ndarray) or np.isscalar(x) for x in inputs):
            return NotImplemented
        if method != "__call__" or not hasattr(real_cupy, ufunc.__name__):
            return NotImplemented
        if "where" in options:
            raise TypeError("Wrong arguments {'where': ...}")
        return call(self.device.emulator, ufunc.__name__, ufunc, *inputs, **options)

    def __array_function__(self, function, types_, arguments, options):
        if not hasattr(real_cupy, function.__name__) or not all(issubclass(t, ndarray) for t in types_):
            return NotImplemented
        return array_function(self.device.emulator, function.__name__)(*arguments, **options)


def _operator(name):
    def method(self, *others):
        if any(hasattr(other, "lod") for other in others):  # CuPy defers to an `__array_ufunc__`
            return NotImplemented
        return call(self.device.emulator, name.strip("_"), getattr(np.ndarray, name), self, *others)

    return method


for _name in [f"{prefix}{name}" for name in OPERATORS for prefix in ("", "r", "i")]:
    setattr(ndarray, f"__{_name}__", _operator(f"__{_name}__"))
for _name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert"):
    setattr(ndarray, f"__{_name}__", _operator(f"__{_name}__"))


class _Key:
    """An index, which may hold host arrays."""

    def __init__(self, key):
        self.parts = key if isinstance(key, tuple) else (key,)


def _check_copy(host, array):
    if type(host) is not np.ndarray or host.dtype != array.dtype:
        raise TypeError("the host side of a copy must be a NumPy array of the same dtype")
    if host.shape != array.shape:
        raise ValueError("Shape mismatch")


def _unpickled(host):
    import cupy

    return cupy.asarray(host)


def call(emulator, name, function, /, *arguments, **options):
    """Run a NumPy function on the stand-in's arrays, counting what CuPy would have done."""
    arrays = []

    def unwrapped(value):
        if isinstance(value, _Key):
            parts = [part.host if isinstance(part, ndarray) else part for part in value.parts]
            emulator.record.waits += any(getattr(part, "dtype", None) == np.bool_ for part in parts)
            return tuple(parts) if any(part is ... for part in parts) else (*parts, ...)
        if isinstance(value, list | tuple):
            return type(value)(map(unwrapped, value))
        if isinstance(value, ndarray):
            arrays.append(value)
            return value.host
        if (isinstance(value, np.ndarray) and value.ndim) or hasattr(value, "lod"):
            raise TypeError(f"Unsupported type {type(value)} in cupy.{name}")
        return value

    hosts, named = unwrapped(arguments), {key: unwrapped(value) for key, value in options.items()}
    if name in SORTS and arrays[0].dtype.kind == "V":
        raise NotImplementedError(f"Sorting arrays with dtype '{arrays[0].dtype}' is not supported")
    if name in ("sort", "argsort") and len(hosts) < 3:
        named["kind"] = "stable"
    with np.errstate(all="ignore"):
        result = function(*hosts, **named)
    if name in QUERIES:
        return result
    parts = result if isinstance(result, list | tuple) else [result]
    is_view = name in VIEWS | {"getitem"} and all(
        part.size == 0 or any(np.may_share_memory(part, array.host) for array in arrays) for part in parts
    )
    device = arrays[0].device if is_view else emulator.current_device()
    if not is_view:
        for array in arrays:
            array.device.check_current(f"cupy.{name}")
        emulator.record.launches.append(f"cupy.{name}")
        emulator.record.waits += name in WAITING
    if name in ("item", "tolist"):
        return result

    def wrapped(value):
        if not isinstance(value, np.ndarray | np.generic):
            return value
        same = [array for array in arrays if array.host is value]
        if not same and not is_view:
            emulator.record.allocated_bytes += value.nbytes
        return same[0] if same else ndarray(np.asarray(value), device)

    return type(result)(map(wrapped, result)) if parts is result else wrapped(result)


def array_function(emulator, name):
    """The stand-in for `cupy.NAME`. It takes only the arguments that the real one does."""
    real, function = getattr(real_cupy, name), getattr(np, name)
    if isinstance(function, type) or not callable(function):
        return function

    def stand_in(*arguments, **options):
        if isinstance(real, real_cupy.ufunc):
            for argument in arguments:
                if hasattr(argument, "__cupy_override_elementwise_kernel__"):
                    stand_in.nin = real.nin
                    return argument.__cupy_override_elementwise_kernel__(stand_in, *arguments, **options)
        if inspect.isfunction(real):
            inspect.signature(real).bind(*arguments, **options)
        return call(emulator, name, function, *arguments, **options)

    return stand_in
