"""The result of an importer, and the translation of another library's settings into our arguments."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from cuseq._ops.rnn import StackWeights

Model = TypeVar("Model")


class Imported(NamedTuple):
    weights: StackWeights
    options: dict[str, Any]  # the model's keyword arguments

    def build(self, model_class: Callable[..., Model]) -> Model:
        return model_class(self.weights, **self.options)


class Setting(NamedTuple):
    """One of another library's settings."""

    meanings: Mapping[Any, Any]  # our value for each value that we support, with the library's default first
    argument: str | None = None  # the name of our argument, or None if we support only one value

    @property
    def default(self) -> Any:
        return next(iter(self.meanings))

    def options(self, cell: str, name: str, values: Sequence[Any]) -> dict[str, Any]:
        """Our keyword argument, given the setting's value in each direction and layer."""
        value = agreed(cell, name, values, list(self.meanings))
        return {self.argument: self.meanings[value]} if self.argument else {}


def agreed(cell: str, name: str, values: Sequence[Any], supported: Sequence[Any]) -> Any:
    """Check that a setting has one supported value in every direction and layer, and return it."""
    for value in values:
        if value not in supported:
            choices = " or ".join(map(repr, supported))
            raise ValueError(f"cannot import this {cell}, whose {name} is {value!r}: cuseq supports only {choices}")
    if len(set(values)) > 1:
        raise ValueError(f"cannot import this {cell}, whose {name} is not the same throughout: {values}")
    return values[0]
