"""Checks of values that are not known until an exported program runs."""

from torch import Tensor

from cuseq.torch._internals import assert_in_graph, is_exporting, is_in_func_transform


def assert_once_exported(conditions: Tensor, message: str) -> None:
    """Make the program that is being exported, if any, raise `RuntimeError` unless all are true. ONNX drops this."""
    if is_exporting() and not is_in_func_transform():  # an assertion has no batching rule
        assert_in_graph(conditions.all(), message)
