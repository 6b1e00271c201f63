"""Spans by their definitions, one path at a time: a scheme is the way that it writes spans down."""

import itertools

import numpy as np

from cuseq import Ragged

# The letters of a span of one row, then of the first, a middle and the last row of a longer one.
LETTERS = {"IO": "IIII", "BIO": "BBII", "IOB1": "IIII", "IOE": "EIIE", "BIOES": "SBIE", "BILOU": "UBIL", "BMES": "SBME"}


def names_of(scheme, labels=("PER", "LOC")):
    letters = sorted(set(LETTERS[scheme] + "B" * (scheme == "IOB1")))
    return ["O", *(f"{letter}-{label}" for label in labels for letter in letters)]


def span_lists(length, labels, start=0):
    """Every way to mark (start, stop, label) spans in so many rows."""
    yield ()
    for first, stop in itertools.combinations(range(start, length + 1), 2):
        for label, rest in itertools.product(labels, span_lists(length, labels, stop)):
            yield ((first, stop, label), *rest)


def written(spans, length, scheme):
    """The name of each row's tag, or None if the scheme cannot write these spans."""
    alone, first, middle, last = LETTERS[scheme]
    names, previous = ["O"] * length, None
    for start, stop, label in spans:
        letters = alone if stop - start == 1 else first + middle * (stop - start - 2) + last
        if previous == (start, label):
            if scheme == "IO":
                return None
            letters = "B" + letters[1:] if scheme == "IOB1" else letters
        names[start:stop] = [f"{letter}-{label}" if label else letter for letter in letters]
        previous = stop, label
    return names


def enumerated(emissions, transitions, start, end, names, scheme):
    """The (start, stop, label, probability) of each span on one sequence's best path."""
    if not len(emissions):
        return []
    emissions, transitions, start, end = (part.astype(np.float64) for part in (emissions, transitions, start, end))
    labels = sorted({name[2:] for name in names if name != "O"})
    marked, paths = [], []
    for spans in span_lists(len(emissions), labels):
        if spelled := written(spans, len(emissions), scheme):
            choices = [[tag for tag, name in enumerate(names) if name == wanted] for wanted in spelled]
            for path in itertools.product(*choices):
                marked.append(spans)
                paths.append(path)
    paths = np.array(paths)
    scores = emissions[np.arange(len(emissions)), paths].sum(axis=1) + start[paths[:, 0]] + end[paths[:, -1]]
    scores += transitions[paths[:, :-1], paths[:, 1:]].sum(axis=1)
    if scores.max() == -np.inf:
        return []
    masses = np.exp(scores - scores.max())
    return [
        (*span, masses[[span in spans for spans in marked]].sum() / masses.sum()) for span in marked[scores.argmax()]
    ]


def listed(spans, device=None):
    """For each innermost sequence, a tuple of the fields for each span. It asserts that the numbers are on `device`."""
    fields = [spans[name].values for name in spans]
    columns = [(device.get(field) if device and field.dtype != object else field).tolist() for field in fields]
    rows = list(zip(*columns, strict=True))
    return [rows[first:stop] for first, stop in itertools.pairwise(spans.lod.offsets)]


def assert_same_spans(found, expected, tolerance):
    assert [[span[:3] for span in spans] for spans in found] == [[span[:3] for span in spans] for spans in expected]
    ours, theirs = ([span[3] for spans in side for span in spans] for side in (found, expected))
    np.testing.assert_allclose(ours, theirs, rtol=tolerance, equal_nan=False)


def random_model(tags, lengths, dtype=np.float64, seed=0):
    """Emissions, transitions, start and end."""
    random = np.random.default_rng([tags, seed])
    shapes = (sum(lengths), tags), (tags, tags), tags, tags
    emissions, *chain = (random.normal(size=shape).astype(dtype) for shape in shapes)
    return Ragged.from_lengths(emissions, lengths), *chain
