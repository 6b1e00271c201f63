"""Reading other libraries' recurrent layers into the arguments of our models."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from cuseq._ops.rnn import StackWeights

Model = TypeVar("Model")


class Imported(NamedTuple):
    weights: StackWeights
    options: dict[str, Any]  # the model's keyword arguments

    def build(self, model_class: Callable[..., Model]) -> Model:
        return model_class(self.weights, **self.options)
