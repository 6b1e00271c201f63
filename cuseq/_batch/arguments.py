"""Reading and checking what a `Batch` is made from."""

from collections.abc import Iterable, Mapping
from typing import Any

from cuseq._batch.depths import Depths, depth_of, entries_at, levels_above
from cuseq._batch.fields import Field, as_field
from cuseq._interop.columns import check_same_index, is_a
from cuseq._interop.tables import columns_of
from cuseq._layout.integers import integers
from cuseq._layout.lod import LoD, check_rows, check_same_offsets
from cuseq._ragged import Ragged


def check_name(name: object) -> None:
    if not isinstance(name, str):
        raise TypeError(f"a field's name must be a string, not {name!r}")


def flat_fields(
    given: Mapping[str, Any], lod: LoD | None, per_sequence: Iterable[str]
) -> tuple[dict[str, Field], LoD | None, Depths]:
    """Return the fields as flat arrays, the offsets on which `lod` and every `Ragged` must agree, and the depths."""
    if not hasattr(given, "keys"):
        raise TypeError(f"fields must be a dict of names and arrays, not {type(given).__name__}")
    given = columns_of(given) if is_a(given, "pandas", "DataFrame") else dict(given)
    outer = _checked_names(per_sequence, given)
    lods = {name: value.lod for name, value in given.items() if isinstance(value, Ragged)}
    owner = "lod"  # the argument that the offsets came from, for errors
    if lod is None:
        owner, lod = next(((f"field {name!r}", lods[name]) for name in lods if name not in outer), (owner, None))
    fields, depths = {}, {}
    for name, value in given.items():
        check_name(name)
        label = f"field {name!r}"
        depths[name] = depth_of(lods.get(name) if name in outer else lod)
        if name in outer and depths[name] >= depth_of(lod):
            levels = f"{depths[name]} level(s) of offsets, and the batch has {depth_of(lod)}"
            raise ValueError(
                f"{label} is in per_sequence, so it must have fewer levels than the batch; it has {levels}"
            )
        if name in lods and (expected := levels_above(lod, depths[name])) is not None:
            check_same_offsets(label, lods[name], owner, expected)
        fields[name] = as_field(label, value.values if name in lods else value)
    for depth in set(depths.values()):
        check_same_index({name: value for name, value in given.items() if depths[name] == depth})
    return fields, lod, depths


def shared_rows(fields: Mapping[str, Field], lod: LoD | None, depths: Depths) -> int:
    """The number of rows, after checking that every field has an entry for each row, or for each of its sequences."""
    counts = {name: field.shape[0] for name, field in fields.items()}
    if lod is not None:
        for name, count in counts.items():
            _check_entries(name, count, lod, depths[name])
        return int(lod.offsets[-1])
    first_name, rows = next(iter(counts.items()), ("", 0))
    for name, count in counts.items():
        if count != rows:
            raise ValueError(f"field {name!r} has {count} rows, but field {first_name!r} has {rows}")
    return rows


def _checked_names(per_sequence: Iterable[str], fields: Mapping[str, Any]) -> set[str]:
    names = [per_sequence] if isinstance(per_sequence, str) else list(per_sequence)
    if isinstance(per_sequence, Mapping):
        raise TypeError("per_sequence takes only names; pass the arrays in fields")
    for name in names:
        if name not in fields:
            raise ValueError(f"per_sequence names {name!r}, but the fields are {list(fields)}")
    return set(names)


def _check_entries(name: str, count: int, lod: LoD, depth: int) -> None:
    if count == entries_at(lod, depth):
        return
    if depth < len(lod.levels):
        raise ValueError(f"field {name!r} has {count} entries, but there are {entries_at(lod, depth)} sequences")
    if count == len(lod):
        raise ValueError(
            f"field {name!r} has {count} rows, but the lengths add up to {lod.offsets[-1]}; "
            f"if it has one entry for each sequence, pass per_sequence=[{name!r}]"
        )
    check_rows(f"field {name!r}", count, lod)


def checked_frame(frame_shape: Any) -> tuple[int, int]:
    sides = integers("frame_shape", frame_shape).tolist()
    if len(sides) != 2 or min(sides) < 0:
        raise ValueError(f"frame_shape must be (height, width), not {tuple(sides)}")
    return sides[0], sides[1]
