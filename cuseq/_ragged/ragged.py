"""The `Ragged` class, which declares and documents every method. The other files do the work, on `Sequences`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from cuseq._device import Array, device_named, device_of
from cuseq._device.transfer import transfer
from cuseq._interop.foreign import as_features, as_rows, check_dense, for_pickle
from cuseq._interop.nesting import Nulls
from cuseq._layout.integers import Integers
from cuseq._layout.lod import LoD, as_lod, check_rows, lod_of_lengths, longest_of
from cuseq._ragged import elementwise, functions, indexing, reductions, transforms
from cuseq._ragged.advice import HINTS, explains_a_missing_lod, hint_for
from cuseq._ragged.conversions import arrow_lists, awkward_lists, ids, padding, python_lists, torch_layouts
from cuseq._ragged.conversions.padding import Side
from cuseq._ragged.indexing import AnyIndex, KeepsSequences
from cuseq._ragged.reductions import Axes, reduce
from cuseq._ragged.sequences import Sequences
from cuseq._ragged.transforms import transform

if TYPE_CHECKING:
    from typing_extensions import Self


class Ragged:
    """A batch of sequences of different lengths: one flat NumPy or CuPy array, and the offsets that divide its rows.

    A `Ragged` supports NumPy's operators, ufuncs, indexing and reductions. With one level of offsets, its axes are
    those of the padded array: axis 0 selects a sequence, axis 1 runs along each sequence, and any later axes are
    features. Each further level adds an axis at the front. `len(x)` is the number of outermost sequences.

    Args:
        values: The rows of all the sequences, one sequence after another, of shape (rows, ...). An array is not copied.
        lod: The offsets: a `LoD`, a single array of offsets, or a list of such arrays with the outermost level first.

    Raises:
        ValueError: If the offsets are invalid, or do not end at the number of rows.

    Examples:
        >>> x = cuseq.Ragged(np.array([1, 2, 3, 4, 5]), [0, 2, 5])
        >>> x.tolist()
        [[1, 2], [3, 4, 5]]
        >>> x[1]
        array([3, 4, 5])
        >>> (10 * x[:, :2]).tolist()
        [[10, 20], [30, 40]]
        >>> x[x > 1].sum(axis=1)
        array([ 2, 12])
    """

    @explains_a_missing_lod
    def __init__(self, values: Array, lod: Any) -> None:
        self._values = as_rows("values", values)
        self._lod = as_lod(lod)
        check_rows("values", len(self._values), self._lod)

    def _dense(self) -> Sequences:
        """Every method that needs dense values gets them here, so that a sparse field can refuse them all at once."""
        return Sequences(self._values, self._lod)

    # Properties

    @property
    def values(self) -> Array:
        """The flat array that holds all the rows, one sequence after another.

        Examples:
            >>> cuseq.Ragged.from_list([[1, 2], [3]]).values
            array([1, 2, 3])
        """
        return self._values

    @property
    def lod(self) -> LoD:
        """The `LoD` that holds the offsets of every level.

        Examples:
            >>> cuseq.Ragged.from_list([[[1, 2], [3]], [[4]]]).lod
            LoD([0, 2, 3], [0, 2, 3, 4])
        """
        return self._lod

    @property
    def offsets(self) -> Integers:
        """The row at which each sequence of the last level starts, followed by the number of rows, as a NumPy array.

        Examples:
            >>> cuseq.Ragged.from_list([[1, 2], [], [3]]).offsets
            array([0, 2, 2, 3])
        """
        return self._lod.offsets

    @property
    def lengths(self) -> Integers:
        """The number of rows in each sequence of the last level, as a NumPy array.

        Examples:
            >>> cuseq.Ragged.from_list([[1, 2], [], [3]]).lengths
            array([2, 0, 1])
        """
        return self._lod.lengths

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of the values.

        Examples:
            >>> cuseq.Ragged.from_list([[1, 2], [3]], dtype=np.float32).dtype
            dtype('float32')
        """
        return self._values.dtype

    @property
    def device(self) -> str:
        """The device that holds the values: `"cpu"`, or a GPU such as `"cuda:0"`.

        Examples:
            >>> cuseq.Ragged.from_list([[1, 2], [3]]).device
            'cpu'
        """
        return device_of(self._values).name

    @property
    def ndim(self) -> int:
        """The number of axes: one for each level, one that runs along each sequence, and the feature axes.

        Examples:
            >>> cuseq.Ragged.from_lengths(np.zeros((3, 8)), [2, 1]).ndim
            3
        """
        return len(self._lod.levels) + self._values.ndim

    @property
    def size(self) -> int:
        """The total number of values, counting every feature of every row.

        Examples:
            >>> cuseq.Ragged.from_lengths(np.zeros((3, 8)), [2, 1]).size
            24
        """
        return math.prod(self._values.shape)

    def __len__(self) -> int:
        return len(self._lod)

    # Conversions from other layouts

    @classmethod
    def from_lengths(cls, values: Array, lengths: Any) -> Self:
        """Make a `Ragged` from flat values and the length of each sequence.

        Args:
            values: The rows of all the sequences, of shape (rows, ...). An array of numbers is not copied.
            lengths: The number of rows in each sequence, or a `LoD`. Lengths on a GPU cost one synchronisation.

        Examples:
            >>> cuseq.Ragged.from_lengths(np.arange(5), [2, 0, 3]).tolist()
            [[0, 1], [], [2, 3, 4]]
        """
        return cls(as_features("values", values), lod_of_lengths(lengths))

    @classmethod
    def from_list(cls, sequences: Iterable[Any], *, dtype: Any = None, levels: int | None = None) -> Self:
        """Make a `Ragged` by copying a list of sequences.

        Args:
            sequences: The sequences, each an array, a tensor or a list of rows. Deeper nesting gives more levels. An
                object array of arrays counts as a list of them.
            dtype: The dtype of the values. By default it is inferred, as in NumPy.
            levels: The number of levels of offsets. Any deeper axes are feature axes. By default, each array or
                tensor is one sequence, and each depth of lists is a level, so lists of feature vectors need `levels=1`.

        Examples:
            >>> cuseq.Ragged.from_list([[1, 2, 3], [4]]).lengths
            array([3, 1])
            >>> pairs = [[[1, 2], [3, 4]], [[5, 6]]]
            >>> cuseq.Ragged.from_list(pairs, levels=1).values.shape
            (3, 2)
            >>> cuseq.Ragged.from_list(pairs).values.shape
            (6,)
        """
        return cls(*python_lists.from_list(sequences, dtype, levels))

    @classmethod
    def from_padded(cls, padded: Array, lengths: Any = None, *, mask: Any = None, side: Side = "right") -> Self:
        """Make a `Ragged` by copying the real rows of a padded array.

        Pass either `lengths` or `mask`. Either costs one synchronisation if it is on a GPU.

        Args:
            padded: An array of shape (sequences, steps, ...).
            lengths: The number of real rows in each sequence.
            mask: An array of shape (sequences, steps) that is true or positive at the real rows, which may be anywhere.
            side: The side on which the padding lies, `"left"` or `"right"`. It is ignored if there is a mask.

        Raises:
            ValueError: If `mask` could be an additive one: it holds a negative number or NaN, or only float zeros.

        Examples:
            >>> padded = np.array([[1, 2, 3], [4, 0, 0]])
            >>> cuseq.Ragged.from_padded(padded, [3, 1]).tolist()
            [[1, 2, 3], [4]]
            >>> cuseq.Ragged.from_padded(padded, mask=[[1, 0, 1], [1, 0, 0]]).tolist()
            [[1, 3], [4]]
        """
        return cls(*padding.from_padded(padded, lengths, mask, side))

    @classmethod
    def from_position_ids(cls, values: Array, position_ids: Any, *, start: int = 0) -> Self:
        """Make a `Ragged` from flat values and each row's position in its sequence.

        Args:
            values: The rows of all the sequences, of shape (rows, ...).
            position_ids: One integer per row, counting up from `start` in each sequence. Ids on a GPU cost two
                synchronisations.
            start: The id of the first row of every sequence.

        Examples:
            >>> cuseq.Ragged.from_position_ids([5, 6, 7, 8, 9], [0, 1, 0, 1, 2]).tolist()
            [[5, 6], [7, 8, 9]]
        """
        return cls(*ids.from_position_ids(values, position_ids, start))

    @classmethod
    def from_segment_ids(cls, values: Array, segment_ids: Any, *, count: int | None = None) -> Self:
        """Make a `Ragged` from flat values and the index of each row's sequence.

        Args:
            values: The rows of all the sequences, of shape (rows, ...).
            segment_ids: One non-negative integer per row, in ascending order. An id that is skipped becomes an empty
                sequence. Ids on a GPU cost two synchronisations.
            count: The number of sequences, which can add empty ones at the end. By default it is the last id plus 1.

        Raises:
            ValueError: If there is no `count`, and the ids skip more than 65,536 sequences plus 8 for each row. Group
                by keys, such as user ids, with `Batch.group_by`.

        Examples:
            >>> cuseq.Ragged.from_segment_ids([5, 6, 7], [0, 0, 2], count=4).tolist()
            [[5, 6], [], [7], []]
        """
        return cls(*ids.from_segment_ids(values, segment_ids, count))

    @classmethod
    def from_arrow(cls, list_array: Any, *, nulls: Nulls = "raise") -> Self:
        """Make a `Ragged` from an Arrow array of lists.

        Nested lists become levels, and the innermost fixed-size lists become feature axes. Numbers in a single chunk
        are not copied, and are read-only. A null value becomes NaN, NaT or `None`.

        Args:
            list_array: An array or chunked array of any of Arrow's list types, which may be a slice. A polars or pandas
                column works too, as does any object that implements Arrow's array or stream interface.
            nulls: What to do with a null sequence: `"raise"` an error, or read it as `"empty"`.

        Raises:
            ValueError: If an integer or a boolean is null, if a sequence is null and `nulls` is `"raise"`, or if
                timestamps have a zone other than UTC, which `Batch.from_arrow` would keep.

        Examples:
            >>> import pyarrow as pa
            >>> cuseq.Ragged.from_arrow(pa.array([[1, 2], None, [3]]), nulls="empty").tolist()
            [[1, 2], [], [3]]
        """
        return cls(*arrow_lists.from_arrow(list_array, nulls))

    @classmethod
    def from_awkward(cls, array: Any, *, nulls: Nulls = "raise") -> Self:
        """Make a `Ragged` from an Awkward array of lists, on the same device.

        The innermost regular axes become feature axes. Numbers that are stored in order are not copied. On a GPU,
        this synchronises to read the lengths.

        Args:
            array: An `awkward.Array` of lists of numbers or strings.
            nulls: What to do with a sequence that is `None`: `"raise"` an error, or read it as `"empty"`.

        Raises:
            ValueError: If an integer or a boolean is `None`, or if a sequence is `None` and `nulls` is `"raise"`.

        Examples:
            >>> import awkward as ak
            >>> cuseq.Ragged.from_awkward(ak.Array([[1, 2], [], [3]])).lengths
            array([2, 0, 1])
        """
        return cls(*awkward_lists.from_awkward(array, nulls))

    @classmethod
    def from_jagged(cls, tensor: Any) -> Self:
        """Make a `Ragged` from a PyTorch nested tensor of layout `torch.jagged`, on the same device.

        The values are copied only if there are gaps between the sequences. On a GPU, this synchronises to read the
        offsets.

        Raises:
            RuntimeError: If the tensor requires grad and gradients are on, since none flows through the conversion.

        Examples:
            >>> sequences = [torch.tensor([1, 2]), torch.tensor([3])]
            >>> cuseq.Ragged.from_jagged(torch.nested.nested_tensor(sequences, layout=torch.jagged)).tolist()
            [[1, 2], [3]]
        """
        return cls(*torch_layouts.from_jagged(tensor))

    @classmethod
    def from_packed(cls, packed: Any) -> Self:
        """Make a `Ragged` from a PyTorch `PackedSequence`, on the same device.

        The sequences are in the order that they had before they were packed. If the batch was packed on a GPU with
        `enforce_sorted=False`, this synchronises to read that order.

        Raises:
            RuntimeError: If the data requires grad and gradients are on, since none flows through the conversion.

        Examples:
            >>> sequences = [torch.tensor([1]), torch.tensor([2, 3])]
            >>> packed = torch.nn.utils.rnn.pack_sequence(sequences, enforce_sorted=False)
            >>> cuseq.Ragged.from_packed(packed).tolist()
            [[1], [2, 3]]
        """
        return cls(*torch_layouts.from_packed(packed))

    # Conversions to other layouts

    def to_list(self) -> list[Any]:
        """Return a list of arrays, each a view of one sequence. Several levels give nested lists of arrays.

        Examples:
            >>> cuseq.Ragged.from_list([[1, 2], [3]]).to_list()
            [array([1, 2]), array([3])]
        """
        return python_lists.to_arrays(self._values, self._lod)

    def tolist(self) -> list[Any]:
        """Return nested lists of Python scalars, as NumPy's `tolist` does. On a GPU, this synchronises.

        Examples:
            >>> cuseq.Ragged.from_lengths(np.arange(3), [2, 1]).tolist()
            [[0, 1], [2]]
        """
        return python_lists.to_lists(self._dense().values, self._lod)

    def ravel(self) -> Array:
        """Return all the values as a one-dimensional array, which is a view if they are contiguous.

        Examples:
            >>> cuseq.Ragged.from_lengths([[1, 2], [3, 4], [5, 6]], [2, 1]).ravel()
            array([1, 2, 3, 4, 5, 6])
        """
        with device_of(self._values):
            return self._dense().values.ravel()

    def to_padded(self, fill: Any = 0, *, width: int | None = None, mask: Any = None, side: Side = "right") -> Array:
        """Copy the sequences of the last level into a padded array.

        Args:
            fill: The value of the padding. A NumPy string dtype is widened if necessary to hold it.
            width: The padded length. By default it is the length of the longest sequence.
            mask: An array of shape (sequences, width) that is true or positive where the rows should go. This
                reverses `from_padded(padded, mask=mask)`. A mask on a GPU costs one synchronisation.
            side: The side on which to pad, `"left"` or `"right"`. It is ignored if there is a mask.

        Returns:
            An array of shape (sequences, width, ...), on the device of the values.

        Raises:
            ValueError: If a sequence is longer than `width`, or if the dtype cannot hold `fill`.

        Examples:
            >>> x = cuseq.Ragged.from_list([[1, 2], [3]])
            >>> x.to_padded()
            array([[1, 2],
                   [3, 0]])
            >>> x.to_padded(-1, width=3, side="left")
            array([[-1,  1,  2],
                   [-1, -1,  3]])
        """
        return padding.to_padded(self._dense().values, self._lod, fill, width, mask, side)

    def cu_seqlens(self) -> Array:
        """Return the offsets of the last level as flash-attention takes them: int32, on the device of the values.

        `Ragged(values, cu_seqlens)` converts back.

        Raises:
            ValueError: If the number of rows does not fit in int32.

        Examples:
            >>> cuseq.Ragged.from_list([[1, 2], [3]]).cu_seqlens()
            array([0, 2, 3], dtype=int32)
        """
        return ids.cu_seqlens(device_named(self.device), self._lod)

    def max_seqlen(self) -> int:
        """Return the length of the longest sequence of the last level, or 0 if there are no sequences.

        Examples:
            >>> cuseq.Ragged.from_list([[1, 2], [3]]).max_seqlen()
            2
        """
        return longest_of(self._lod)

    def position_ids(self, *, start: int = 0) -> Array:
        """Return each row's position in its sequence of the last level, as int64 on the device of the values.

        Args:
            start: The position of the first row of every sequence.

        Examples:
            >>> cuseq.Ragged.from_list([[5, 6], [7, 8, 9]]).position_ids()
            array([0, 1, 0, 1, 2])
        """
        return ids.position_ids(device_named(self.device), self._lod, start)

    def segment_ids(self) -> Array:
        """Return the index of each row's sequence in the last level, as int64 on the device of the values.

        Examples:
            >>> cuseq.Ragged.from_list([[5, 6], [], [7]]).segment_ids()
            array([0, 0, 2])
        """
        return ids.segment_ids(device_named(self.device), self._lod)

    def to_arrow(self, *, large: bool = False) -> Any:
        """Convert to an Arrow `list` array, in which feature axes are fixed-size lists.

        Contiguous numbers on the host are not copied. Values on a GPU are downloaded, which synchronises.

        Args:
            large: Whether to return a `large_list` array, whose offsets are int64.

        Raises:
            ValueError: If an offset does not fit in int32 and `large` is false.
            TypeError: If Arrow has no type for the dtype, as for bfloat16 and complex numbers.

        Examples:
            >>> lists = cuseq.Ragged.from_list([[1, 2], [3]]).to_arrow()
            >>> print(lists.type, lists.to_pylist())
            list<item: int64> [[1, 2], [3]]
        """
        return arrow_lists.to_arrow(self._dense().values, self._lod, large)

    def to_awkward(self) -> Any:
        """Convert to an Awkward array on the same device, in which feature axes are regular. Numbers are not copied.

        Examples:
            >>> cuseq.Ragged.from_list([[1, 2], [3]]).to_awkward()
            <Array [[1, 2], [3]] type='2 * var * int64'>
        """
        return awkward_lists.to_awkward(self._dense().values, self._lod)

    def to_jagged(self) -> Any:
        """Convert to a nested tensor of layout `torch.jagged`, which shares the values unless they are read-only.

        Raises:
            ValueError: If there is more than one level.

        Examples:
            >>> cuseq.Ragged.from_list([[1, 2], [3]]).to_jagged().unbind()
            (tensor([1, 2]), tensor([3]))
        """
        return torch_layouts.to_jagged(self._dense().values, self._lod)

    def to_packed(self) -> Any:
        """Convert to a PyTorch `PackedSequence` on the same device. Unpacking it restores the order of the sequences.

        Raises:
            ValueError: If there is more than one level, or if a sequence or the batch is empty, which PyTorch's layers
                do not support.

        Examples:
            >>> packed = cuseq.Ragged.from_list([[1], [2, 3]]).to_packed()
            >>> packed.data, packed.batch_sizes
            (tensor([2, 1, 3]), tensor([2, 1]))
        """
        return torch_layouts.to_packed(self._dense().values, self._lod)

    # New values with the same offsets

    def with_values(self, values: Array) -> Self:
        """Return a `Ragged` that has the same offsets and different values.

        Args:
            values: An array with the same number of rows. Its dtype, feature axes and device may differ.

        Examples:
            >>> x = cuseq.Ragged.from_list([[1, 2], [3]])
            >>> x.with_values(np.array(["a", "b", "c"])).tolist()
            [['a', 'b'], ['c']]
        """
        return type(self)(values, self._lod)

    def to_device(self, device: str, *, stream: Any = None) -> Self:
        """Return the same sequences with their values on another device.

        Values that are already on that device are not copied. Only a copy from a GPU to the host synchronises.

        Args:
            device: `"cpu"`, `"cuda"`, or a particular GPU such as `"cuda:3"`.
            stream: A CuPy stream for the copy. The copy starts after the work already queued on the current stream,
                and work queued there later starts after the copy.

        Examples:
            >>> x = cuseq.Ragged.from_list([[1, 2], [3]])
            >>> x.to_device("cpu").device
            'cpu'
        """
        return self.with_values(transfer(self._values, device_named(device), stream))

    def astype(self, dtype: Any, *, copy: bool = True) -> Self:
        """Return the same sequences with their values converted to another dtype.

        Args:
            dtype: The new dtype.
            copy: Whether to copy the values even if they already have that dtype.

        Examples:
            >>> cuseq.Ragged.from_list([[1, 2], [3]]).astype(np.float32).tolist()
            [[1.0, 2.0], [3.0]]
        """
        return ragged_like(self, elementwise.astype(self._dense(), dtype, copy))

    def copy(self, order: str = "C") -> Self:
        """Return a `Ragged` with a copy of the values. The offsets never change, so they are shared.

        Args:
            order: The memory layout of the copy, as in NumPy.

        Examples:
            >>> x = cuseq.Ragged.from_list([[1, 2], [3]])
            >>> y = x.copy()
            >>> y[:, 0] = 0
            >>> x.tolist(), y.tolist()
            ([[1, 2], [3]], [[0, 2], [0]])
        """
        with device_of(self._values):
            return self.with_values(self._dense().values.copy(order=order))

    def clip(self, min: Any = None, max: Any = None, out: Self | None = None) -> Self:
        """Limit the values to an interval. The bounds broadcast like the operands of arithmetic.

        Args:
            min: The lower bound, or `None` for no bound.
            max: The upper bound, or `None` for no bound.
            out: A `Ragged` with the same offsets, in which to store the result.

        Examples:
            >>> cuseq.Ragged.from_list([[-5, 2], [9]]).clip(0, 3).tolist()
            [[0, 2], [3]]
        """
        return _result(self, elementwise.clip(self._dense(), *map(sequences_in, (min, max, out))), out)

    def round(self, decimals: int = 0, out: Self | None = None) -> Self:
        """Round the values, as NumPy's `round` does.

        Args:
            decimals: The number of decimal places to keep.
            out: A `Ragged` with the same offsets, in which to store the result.

        Examples:
            >>> cuseq.Ragged.from_list([[0.12, 1.58], [2.71]]).round(1).tolist()
            [[0.1, 1.6], [2.7]]
        """
        return _result(self, elementwise.rounded(self._dense(), decimals, sequences_in(out)), out)

    # Reductions, scans and sorts. The parameters are in NumPy's order, because CuPy's functions pass them by position.

    def sum(self, axis: Axes = None, dtype: Any = None, out: None = None, keepdims: bool = False) -> Any:
        """Sum along each sequence, over feature axes, or over all the values. An empty sequence gives 0.

        Args:
            axis: An axis, a tuple of axes, or `None` for all the values. With L levels, axis L runs along each
                sequence and the later axes are features.
            dtype: The dtype of the result, to which the values are converted first.
            out: Must be `None`. It exists so that NumPy's and CuPy's functions can call this method.
            keepdims: Whether to keep the reduced axes with length 1, so that the result broadcasts against the input.

        Returns:
            A reduction along each sequence removes one level, and so returns a plain array if there was only one. A
            reduction over feature axes returns a `Ragged` with the same offsets. `axis=None` returns a scalar.

        Raises:
            ValueError: If `axis` runs across sequences, as axis 0 does.

        Examples:
            >>> x = cuseq.Ragged.from_list([[1, 2], [], [3, 4, 5]])
            >>> x.sum(axis=1)
            array([ 3,  0, 12])
            >>> int(x.sum())
            15
        """
        return ragged_like(self, reduce(self._dense(), "sum", axis, keepdims, dtype, out))

    def prod(self, axis: Axes = None, dtype: Any = None, out: None = None, keepdims: bool = False) -> Any:
        """Return the product along an axis. An empty sequence gives 1.

        The arguments and the form of the result are as for `sum`.

        Examples:
            >>> cuseq.Ragged.from_list([[2, 3], [], [4]]).prod(axis=1)
            array([6, 1, 4])
        """
        return ragged_like(self, reduce(self._dense(), "prod", axis, keepdims, dtype, out))

    def mean(self, axis: Axes = None, dtype: Any = None, out: None = None, keepdims: bool = False) -> Any:
        """Return the mean along an axis. An empty sequence gives NaN.

        The arguments and the form of the result are as for `sum`.

        Examples:
            >>> x = cuseq.Ragged.from_list([[1, 3], [5]])
            >>> x.mean(axis=1)
            array([2., 5.])
            >>> (x - x.mean(axis=1, keepdims=True)).tolist()
            [[-1.0, 1.0], [0.0]]
        """
        return ragged_like(self, reduce(self._dense(), "mean", axis, keepdims, dtype, out))

    def var(self, axis: Axes = None, dtype: Any = None, out: None = None, ddof: int = 0, keepdims: bool = False) -> Any:
        """Return the variance along an axis. An empty sequence gives NaN.

        The sum of squared deviations is divided by `length - ddof`. If that is not positive, the result is NaN or
        infinity, as in NumPy. The other arguments and the form of the result are as for `sum`.

        Examples:
            >>> x = cuseq.Ragged.from_list([[1, 5], [7]])
            >>> x.var(axis=1)
            array([4., 0.])
            >>> x.var(axis=1, ddof=1)
            array([ 8., nan])
        """
        return ragged_like(self, reductions.var_or_std(self._dense(), "var", axis, dtype, out, ddof, keepdims))

    def std(self, axis: Axes = None, dtype: Any = None, out: None = None, ddof: int = 0, keepdims: bool = False) -> Any:
        """Return the standard deviation along an axis: the square root of `var`, which takes the same arguments.

        Examples:
            >>> cuseq.Ragged.from_list([[1, 5], [7]]).std(axis=1)
            array([2., 0.])
        """
        return ragged_like(self, reductions.var_or_std(self._dense(), "std", axis, dtype, out, ddof, keepdims))

    def min(self, axis: Axes = None, out: None = None, keepdims: bool = False) -> Any:
        """Return the minimum along an axis, which is NaN if any of the values is NaN.

        An empty sequence gives `inf`, or the largest value of an integer dtype. The arguments and the form of the
        result are as for `sum`.

        Examples:
            >>> cuseq.Ragged.from_list([[2.0, 1.0], [], [3.0]]).min(axis=1)
            array([ 1., inf,  3.])
        """
        return ragged_like(self, reduce(self._dense(), "min", axis, keepdims, out=out))

    def max(self, axis: Axes = None, out: None = None, keepdims: bool = False) -> Any:
        """Return the maximum along an axis, which is NaN if any of the values is NaN.

        An empty sequence gives `-inf`, or the smallest value of an integer dtype. The arguments and the form of the
        result are as for `sum`.

        Examples:
            >>> cuseq.Ragged.from_list([[2.0, 1.0], [], [3.0]]).max(axis=1)
            array([  2., -inf,   3.])
        """
        return ragged_like(self, reduce(self._dense(), "max", axis, keepdims, out=out))

    def argmin(self, axis: int | None = None, out: None = None, *, keepdims: bool = False, dtype: Any = None) -> Any:
        """Return the position of the first minimum along an axis. An empty sequence gives -1.

        Along a sequence, positions count from its start. They are int64 unless you pass `dtype`. The other arguments
        are as for `sum`, except that `axis` cannot be a tuple.

        Examples:
            >>> cuseq.Ragged.from_list([[5, 2, 2], [], [7]]).argmin(axis=1)
            array([ 1, -1,  0])
        """
        return ragged_like(self, reductions.argmin_or_argmax(self._dense(), "argmin", axis, out, keepdims, dtype))

    def argmax(self, axis: int | None = None, out: None = None, *, keepdims: bool = False, dtype: Any = None) -> Any:
        """Return the position of the first maximum along an axis. An empty sequence gives -1.

        The arguments and the result are as for `argmin`.

        Examples:
            >>> cuseq.Ragged.from_list([[2, 5, 5], [], [7]]).argmax(axis=1)
            array([ 1, -1,  0])
        """
        return ragged_like(self, reductions.argmin_or_argmax(self._dense(), "argmax", axis, out, keepdims, dtype))

    def any(self, axis: Axes = None, out: None = None, keepdims: bool = False) -> Any:
        """Return whether any value along an axis is non-zero. An empty sequence gives `False`.

        The arguments and the form of the result are as for `sum`.

        Examples:
            >>> x = cuseq.Ragged.from_list([[1, 5], [], [2]])
            >>> (x > 3).any(axis=1)
            array([ True, False, False])
        """
        return ragged_like(self, reduce(self._dense(), "any", axis, keepdims, out=out))

    def all(self, axis: Axes = None, out: None = None, keepdims: bool = False) -> Any:
        """Return whether every value along an axis is non-zero. An empty sequence gives `True`.

        The arguments and the form of the result are as for `sum`.

        Examples:
            >>> x = cuseq.Ragged.from_list([[1, 5], [], [2]])
            >>> (x < 3).all(axis=1)
            array([False,  True,  True])
        """
        return ragged_like(self, reduce(self._dense(), "all", axis, keepdims, out=out))

    def cumsum(self, axis: int | None = None, dtype: Any = None, out: None = None) -> Self:
        """Return the cumulative sum along an axis. It restarts in each sequence.

        `axis` is required, and is a single axis. `dtype` and `out` are as for `sum`.

        Examples:
            >>> cuseq.Ragged.from_list([[1, 2, 3], [4, 5]]).cumsum(axis=1).tolist()
            [[1, 3, 6], [4, 9]]
        """
        return self.with_values(transform(self._dense(), "cumsum", axis, dtype, out))

    def cumprod(self, axis: int | None = None, dtype: Any = None, out: None = None) -> Self:
        """Return the cumulative product along an axis. It restarts in each sequence.

        `axis` is required, and is a single axis. `dtype` and `out` are as for `sum`.

        Examples:
            >>> cuseq.Ragged.from_list([[1, 2, 3], [4, 5]]).cumprod(axis=1).tolist()
            [[1, 2, 6], [4, 20]]
        """
        return self.with_values(transform(self._dense(), "cumprod", axis, dtype, out))

    def sort(
        self, axis: int = -1, kind: str | None = None, *, stable: bool | None = None, descending: bool = False
    ) -> None:
        """Sort in place along an axis, with NaN last. `np.sort(x)` returns a sorted copy instead.

        Args:
            axis: The axis to sort along. The default is the last, which is a feature axis if there is one. On a GPU,
                sorting along a feature axis synchronises.
            kind: Ignored, because the sort is always stable.
            stable: Ignored, for the same reason.
            descending: Whether the largest values come first. NaN is still last.

        Examples:
            >>> x = cuseq.Ragged.from_list([[3, 1, 2], [5, 4]])
            >>> x.sort()
            >>> x.tolist()
            [[1, 2, 3], [4, 5]]
        """
        transforms.sort_in_place(self._dense(), axis, descending)

    def argsort(
        self, axis: int = -1, kind: str | None = None, *, stable: bool | None = None, descending: bool = False
    ) -> Self:
        """Return the positions that would sort the values stably along an axis.

        Along a sequence, positions count from its start. The arguments are as for `sort`.

        Examples:
            >>> x = cuseq.Ragged.from_list([[30, 10, 20], [50, 40]])
            >>> x.argsort().tolist()
            [[1, 2, 0], [1, 0]]
            >>> x[x.argsort()].tolist()
            [[10, 20, 30], [40, 50]]
        """
        return self.with_values(transforms.order(self._dense(), "argsort", axis, descending))

    # Indexing

    @overload
    def __getitem__(self, key: KeepsSequences) -> Self: ...

    @overload
    def __getitem__(self, key: AnyIndex) -> Any: ...

    def __getitem__(self, key: Any) -> Any:
        """Index one axis at a time as in NumPy, or with a `Ragged` of booleans or of positions in each sequence.

        A contiguous range of sequences is a view. A mask or an index on a GPU costs one synchronisation.
        """
        if type(key) is int or isinstance(key, np.integer):
            return ragged_like(self, indexing.get_sequence(self._values, self._lod, key))
        return ragged_like(self, indexing.get_item(self._dense(), _sequences_in_key(key)))

    def __setitem__(self, key: Any, value: Any) -> None:
        """Assign to the values that `x[key]` selects. `value` is broadcast against that selection."""
        indexing.set_item(self._dense(), _sequences_in_key(key), sequences_in(value))

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        """Return whether any value equals `value`, as for a NumPy array. On a GPU, this synchronises."""
        with device_of(self._values):
            return bool((self == value).values.any())

    # Operators. Each calls its ufunc, which NumPy dispatches to `__array_ufunc__`.

    def __eq__(self, other: object) -> Self:  # type: ignore[override]
        return _operate(np.equal, self, other)

    def __ne__(self, other: object) -> Self:  # type: ignore[override]
        return _operate(np.not_equal, self, other)

    def __lt__(self, other: Any) -> Self:
        return _operate(np.less, self, other)

    def __le__(self, other: Any) -> Self:
        return _operate(np.less_equal, self, other)

    def __gt__(self, other: Any) -> Self:
        return _operate(np.greater, self, other)

    def __ge__(self, other: Any) -> Self:
        return _operate(np.greater_equal, self, other)

    def __add__(self, other: Any) -> Self:
        return _operate(np.add, self, other)

    def __radd__(self, other: Any) -> Self:
        return _operate(np.add, other, self)

    def __iadd__(self, other: Any) -> Self:
        return _update(np.add, self, other)

    def __sub__(self, other: Any) -> Self:
        return _operate(np.subtract, self, other)

    def __rsub__(self, other: Any) -> Self:
        return _operate(np.subtract, other, self)

    def __isub__(self, other: Any) -> Self:
        return _update(np.subtract, self, other)

    def __mul__(self, other: Any) -> Self:
        return _operate(np.multiply, self, other)

    def __rmul__(self, other: Any) -> Self:
        return _operate(np.multiply, other, self)

    def __imul__(self, other: Any) -> Self:
        return _update(np.multiply, self, other)

    def __matmul__(self, other: Any) -> Self:
        return _operate(np.matmul, self, other)

    def __rmatmul__(self, other: Any) -> Self:
        return _operate(np.matmul, other, self)

    def __imatmul__(self, other: Any) -> Self:
        return _update(np.matmul, self, other)

    def __truediv__(self, other: Any) -> Self:
        return _operate(np.true_divide, self, other)

    def __rtruediv__(self, other: Any) -> Self:
        return _operate(np.true_divide, other, self)

    def __itruediv__(self, other: Any) -> Self:
        return _update(np.true_divide, self, other)

    def __floordiv__(self, other: Any) -> Self:
        return _operate(np.floor_divide, self, other)

    def __rfloordiv__(self, other: Any) -> Self:
        return _operate(np.floor_divide, other, self)

    def __ifloordiv__(self, other: Any) -> Self:
        return _update(np.floor_divide, self, other)

    def __mod__(self, other: Any) -> Self:
        return _operate(np.remainder, self, other)

    def __rmod__(self, other: Any) -> Self:
        return _operate(np.remainder, other, self)

    def __imod__(self, other: Any) -> Self:
        return _update(np.remainder, self, other)

    def __pow__(self, other: Any) -> Self:
        return _operate(np.power, self, other)

    def __rpow__(self, other: Any) -> Self:
        return _operate(np.power, other, self)

    def __ipow__(self, other: Any) -> Self:
        return _update(np.power, self, other)

    def __lshift__(self, other: Any) -> Self:
        return _operate(np.left_shift, self, other)

    def __rlshift__(self, other: Any) -> Self:
        return _operate(np.left_shift, other, self)

    def __ilshift__(self, other: Any) -> Self:
        return _update(np.left_shift, self, other)

    def __rshift__(self, other: Any) -> Self:
        return _operate(np.right_shift, self, other)

    def __rrshift__(self, other: Any) -> Self:
        return _operate(np.right_shift, other, self)

    def __irshift__(self, other: Any) -> Self:
        return _update(np.right_shift, self, other)

    def __and__(self, other: Any) -> Self:
        return _operate(np.bitwise_and, self, other)

    def __rand__(self, other: Any) -> Self:
        return _operate(np.bitwise_and, other, self)

    def __iand__(self, other: Any) -> Self:
        return _update(np.bitwise_and, self, other)

    def __or__(self, other: Any) -> Self:
        return _operate(np.bitwise_or, self, other)

    def __ror__(self, other: Any) -> Self:
        return _operate(np.bitwise_or, other, self)

    def __ior__(self, other: Any) -> Self:
        return _update(np.bitwise_or, self, other)

    def __xor__(self, other: Any) -> Self:
        return _operate(np.bitwise_xor, self, other)

    def __rxor__(self, other: Any) -> Self:
        return _operate(np.bitwise_xor, other, self)

    def __ixor__(self, other: Any) -> Self:
        return _update(np.bitwise_xor, self, other)

    def __divmod__(self, other: Any) -> tuple[Self, Self]:
        return _operate(np.divmod, self, other)

    def __rdivmod__(self, other: Any) -> tuple[Self, Self]:
        return _operate(np.divmod, other, self)

    def __neg__(self) -> Self:
        return _unary(np.negative, self)

    def __pos__(self) -> Self:
        return _unary(np.positive, self)

    def __abs__(self) -> Self:
        return _unary(np.absolute, self)

    def __invert__(self) -> Self:
        return _unary(np.invert, self)

    # The protocols of NumPy, CuPy, Arrow and Python

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Any, out: Sequence[Any] = (), **options: Any
    ) -> Any:
        x = self._dense()
        own_method = functions.UFUNC_METHODS.get((ufunc, method))
        if own_method and inputs[0] is self and not out:
            functions.check_options(f"{ufunc.__name__}.{method}", options)
            return getattr(self, own_method)(**{"axis": 0, **options})
        operands = list(map(sequences_in, inputs))
        outs = list(map(sequences_in, out))
        results = functions.call_ufunc(x, ufunc, method, operands, outs, **_sequences_in_options(options))
        return _results(self, results, out)

    def __array_function__(
        self, function: Callable[..., Any], types: Collection[type], arguments: tuple[Any, ...], options: dict[str, Any]
    ) -> Any:
        x = self._dense()
        first = arguments[0] if arguments else options.get("a", options.get("arr", self))
        functions.check_call(x, function, isinstance(first, Ragged), options)
        if function in functions.AS_METHODS:
            return functions.AS_METHODS[function](*arguments, **options)
        if function is np.concatenate:
            arguments = (list(map(sequences_in, first)), *arguments[1:])
        result = functions.ON_SEQUENCES[function](*map(sequences_in, arguments), **_sequences_in_options(options))
        if isinstance(result, list):  # of several quantiles
            return [ragged_like(self, each) for each in result]
        return ragged_like(self, result)

    def __cupy_override_elementwise_kernel__(
        self, kernel: Any, *arguments: Any, out: Any = None, **options: Any
    ) -> Any:
        """The positional arguments of a CuPy ufunc may end with its outputs."""
        given = arguments if out is None else (*arguments[: kernel.nin], out)
        plain = list(map(sequences_in, given))
        results = elementwise.elementwise(kernel, plain[: kernel.nin], plain[kernel.nin :], **options)
        return _results(self, results, given[kernel.nin :])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self._dense().__array__(dtype, copy)

    def __arrow_c_array__(self, requested_schema: object = None) -> tuple[object, object]:
        """Export `to_arrow()` through Arrow's array interface, with large lists if the offsets need them."""
        return self.__arrow_array__().__arrow_c_array__(requested_schema)

    def __arrow_array__(self, type: Any = None) -> Any:
        """The same for `pyarrow.array`, which would otherwise silently ignore its `mask`. It casts to `type` itself."""
        return self.to_arrow(large=arrow_lists.needs_large(self._lod))

    def __bool__(self) -> bool:
        return bool(Sequences(self._values, self._lod))  # which raises

    if not TYPE_CHECKING:  # if a type checker saw `__getattr__`, it would accept every attribute

        def __getattr__(self, name: str) -> Any:
            if name in HINTS:
                raise AttributeError(f"a Ragged has no attribute {name!r}; {hint_for(name, self._lod)}")
            return object.__getattribute__(self, name)  # raises the original error, which may come from a property

    def __copy__(self) -> Self:
        """Share the values. The default would use `__reduce__`, which may copy them."""
        return type(self)(self._values, self._lod)

    def __reduce__(self) -> tuple[type[Self], tuple[Array, LoD]]:
        return type(self), (for_pickle(self._values), self._lod)

    def __repr__(self) -> str:
        from cuseq._views.text import ragged_text

        return ragged_text(self)

    def _repr_html_(self) -> str:
        from cuseq._views.html import ragged_html

        return ragged_html(self)


def require_ragged(name: str, x: object) -> Ragged:
    """Return `x`, after checking that it is a `Ragged` of dense values."""
    if not isinstance(x, Ragged):
        raise TypeError(f"{name} must be a Ragged, not {type(x).__name__}; see Ragged.from_lengths and from_padded")
    check_dense(f"{name}.values", x.values)
    return x


# The way to the other files, and back


def sequences_in(value: Any) -> Any:
    """A `Ragged` as `Sequences`, and anything else as it is."""
    return value._dense() if isinstance(value, Ragged) else value


def ragged_like(like: Ragged, result: Any) -> Any:
    """`Sequences` in the class of `like`, and anything else as it is."""
    if type(result) is not Sequences:
        return result
    return like.with_values(result.values) if result.lod is like._lod else type(like)(result.values, result.lod)


def _sequences_in_key(key: Any) -> Any:
    return tuple(map(sequences_in, key)) if isinstance(key, tuple) else sequences_in(key)


def _sequences_in_options(options: dict[str, Any]) -> dict[str, Any]:
    return {name: sequences_in(value) for name, value in options.items()}


def _result(like: Ragged, result: Sequences, out: Any) -> Any:
    """As in NumPy, a call that has filled `out` returns that very object."""
    return ragged_like(like, result) if out is None else out


def _results(like: Ragged, results: Any, outs: Sequence[Any]) -> Any:
    """What a ufunc returns. It may have several results, and an `out` for any of them."""
    if results is NotImplemented:
        return results
    if isinstance(results, tuple):
        return tuple(_result(like, result, out) for result, out in itertools.zip_longest(results, outs))
    return _result(like, results, outs[0] if outs else None)


# Operators. These hide NumPy's annotations, which say that a ufunc returns a plain array.


def _operate(ufunc: Any, left: Any, right: Any) -> Any:
    """As NumPy's arrays do, defer to an operand whose `__array_ufunc__` is None."""
    if getattr(left, "__array_ufunc__", True) is None or getattr(right, "__array_ufunc__", True) is None:
        return NotImplemented
    return ufunc(left, right)


def _update(ufunc: Any, x: Ragged, other: Any) -> Any:
    return ufunc(x, other, out=(x,))


def _unary(ufunc: Any, x: Ragged) -> Any:
    return ufunc(x)
