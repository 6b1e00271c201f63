"""The errors for what a `Ragged` lacks, with a hint for the commonest cases."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from cuseq._device import Array
from cuseq._layout.lod import LoD

Constructor = TypeVar("Constructor", bound=Callable[..., None])

# By the name of a function or a method. {axis} runs along each sequence, and {each} indexes the axes before it.
HINTS = {
    "append": "write np.concatenate([x, y]) for more sequences, or np.concatenate([x, y], axis={axis}) for longer ones",
    "flatten": "write x.ravel()",
    "head": "write x[{each}:n] for the first rows of each sequence, or x[:n] for the first sequences",
    "median": "write np.median(x, axis={axis})",
    "norm": "write np.sqrt((abs(x) ** 2).sum(axis={axis})) for the Euclidean norm",
    "pad": "write x.to_padded(fill)",
    "percentile": "write np.quantile(x, q / 100, axis={axis})",
    "reshape": "write x.with_values(x.values.reshape(len(x.values), *shape)) to reshape each row",
    "save": "store it with pickle or x.to_arrow()",
    "shape": "len(x) counts the sequences, x.lengths their rows, and x.values.shape[1:] is the shape of a row",
    "stack": "write np.concatenate([x[..., None], y[..., None]], axis=-1) for a new last axis",
    "tail": "write x[{each}-n:] for the last rows of each sequence, or x[-n:] for the last sequences",
}
_OTHERWISE = "apply it to each array of x.to_list(), or see docs/ragged.md for the functions that do"


def hint_for(name: str, lod: LoD) -> str:
    axis = len(lod.levels)
    return HINTS.get(name, _OTHERWISE).format(axis=axis, each=":, " * axis)


def unsupported(function: str, lod: LoD) -> TypeError:
    """The error for a function of NumPy's, named with its module or its ufunc, that has no ragged form."""
    return TypeError(f"{function} does not take a Ragged; {hint_for(function.rpartition('.')[2], lod)}")


def reject_options(function: str, **options: Any) -> None:
    """Raise if any of these arguments of NumPy's, which have no ragged form, is not None."""
    for name, value in options.items():
        if value is not None:
            raise TypeError(f"{function} of a Ragged does not take {name}=")


def missing_features(values: Array, lod: LoD) -> str:
    """A hint to end an error with, if a `Ragged` may have been made from lists of feature vectors."""
    levels = len(lod.levels)
    if levels == 1 or values.ndim > 1:
        return ""
    return f"; if the innermost lists are features, pass levels={levels - 1} to Ragged.from_list"


def explains_a_missing_lod(constructor: Constructor) -> Constructor:
    """Replace Python's error for a missing `lod` with one that suggests `from_list`, and keep the signature."""

    @functools.wraps(constructor)
    def checked(self: Any, values: Array, lod: Any = None) -> None:
        if lod is None:
            raise TypeError(
                "Ragged(values, lod) takes flat values and their offsets, but lod is missing; "
                "for a list of sequences, use Ragged.from_list"
            )
        constructor(self, values, lod)

    return cast(Constructor, checked)
