"""The view at a prompt. Lines break at NumPy's `linewidth`."""

from collections.abc import Sequence

from cuseq._batch import Batch
from cuseq._layout.integers import Integers
from cuseq._layout.lod import LoD
from cuseq._layout.plan import Plan
from cuseq._ragged import Ragged
from cuseq._views import contents
from cuseq._views.contents import GAP, Entry, Limits, line_width, width, with_gap, words

_BAR_COLUMNS = 12


def ragged_text(x: Ragged) -> str:
    limits = Limits(x)
    sequences = contents.list_sequences(x.values, x.lod, limits)
    return "\n".join([_sentence(f"Ragged {contents.about_ragged(x)}"), *_sequence_lines(x.lod, limits, sequences)])


def batch_text(batch: Batch) -> str:
    limits = Limits(batch)
    lines = [_sentence(f"Batch {contents.about_batch(batch)}")]
    for field in contents.fields_of(batch):
        (rows,) = contents.list_spans(field.values, [range(field.values.shape[0])], limits)
        label = f"  {field.title(limits)}: {contents.row_type(field.values)}{field.per} = "
        lines.append(_labelled(label, rows, limits))
    if batch.lod is not None:
        lines += [lod_text(batch.lod, indent="  "), *_sequence_lines(batch.lod, limits)]
    return "\n".join(lines)


def lod_text(lod: LoD, indent: str = "") -> str:
    return _call(f"{indent}LoD", [("", level) for level in lod.levels], Limits(lod))


def plan_text(plan: Plan) -> str:
    arguments = [("step_offsets=", plan.step_offsets), ("row_index=", plan.row_index), ("order=", plan.order)]
    return _call("Plan", arguments, Limits(plan))


def _call(name: str, arguments: list[tuple[str, Integers]], limits: Limits) -> str:
    """Such as "Plan(a=[0], b=[1])", from each argument's prefix and numbers. If that is too long, each gets a line."""
    listed = [(prefix, contents.list_integers(numbers, limits)) for prefix, numbers in arguments]
    line = f"{name}({', '.join(prefix + ' '.join(words(entry)) for prefix, entry in listed)})"
    if len(line) <= line_width():
        return line
    lines = []
    for number, (prefix, entry) in enumerate(listed, 1):
        opening = f"{name}(" if number == 1 else " " * (len(name) + 1)
        lines.append(_labelled(opening + prefix, entry, limits, end=")" if number == len(listed) else ","))
    return "\n".join(lines)


def _sequence_lines(lod: LoD, limits: Limits, entries: Sequence[Entry] = ()) -> list[str]:
    """A line for each shown sequence, with `#` for rows and `.` for their padding to the longest one shown."""
    paths = contents.paths(lod, limits.lines)
    margin = max(map(len, paths), default=0)
    lengths = lod.lengths[limits.lines].tolist()
    longest = max(lengths, default=0)
    columns = min(longest, _BAR_COLUMNS)
    lines = []
    for path, length in zip(paths, lengths, strict=True):
        bar = "#" * contents.scaled(length, longest, columns)
        lines.append(f"  {path:>{margin}} |{bar.ljust(columns, '.')}| {length:>{len(str(longest))}}")
    if entries:
        lines = [_labelled(f"{line}  ", entry, limits) for line, entry in zip(lines, entries, strict=True)]
    return [*with_gap(lines, limits.all_lines, f"  {GAP}"), _sentence(contents.about_padding(lod.lengths), "  ")]


def _labelled(label: str, entry: Entry, limits: Limits, end: str = "") -> str:
    """The entry after its label. A brief view cuts it to one line, and any other wraps it."""
    if limits.is_brief:
        return label + " ".join(words(entry, line_width() - width(label + end))) + end
    *others, last = words(entry)
    return _wrapped(label, [*others, last + end], " " * (width(label) + 1))


def _sentence(text: str, indent: str = "") -> str:
    return _wrapped(indent, text.split(), indent + "  ")


def _wrapped(start: str, pieces: list[str], indent: str) -> str:
    """Wrap between pieces. `textwrap` would break inside a string, and count a wide character as one column."""
    most = line_width()
    lines = [[start + pieces[0]]]
    used = width(lines[0][0])
    for piece in pieces[1:]:
        used += 1 + width(piece)
        if used <= most:
            lines[-1].append(piece)
        else:
            lines.append([indent + piece])
            used = width(indent + piece)
    return "\n".join(map(" ".join, lines))
