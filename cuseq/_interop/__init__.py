"""The one way in for other libraries' values. What NumPy cannot represent is refused, and never lost."""

from cuseq._interop.foreign import as_array, as_rows, as_stored

__all__ = ["as_array", "as_rows", "as_stored"]
