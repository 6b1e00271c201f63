import itertools
import re

import numpy as np
import pytest

import cuseq

# Well-formed sequences of letters, each followed by the kind of its span.
GRAMMARS = {
    "BIO": r"(O|B(.)(I\2)*)*",
    "BIOES": r"(O|S.|B(.)(I\2)*E\2)*",
    "BILOU": r"(O|U.|B(.)(I\2)*L\2)*",
    "BMES": r"(O|S.|B(.)(M\2)*E\2)*",
}


@pytest.mark.parametrize("spelling", ["{letter}-{kind}", "{kind}-{letter}", "{letter}_a-{kind}"])
@pytest.mark.parametrize("scheme", GRAMMARS)
def test_exactly_the_well_formed_paths_are_allowed(scheme, spelling):
    tags = [(letter, kind) for kind in "xy" for letter in scheme.replace("O", "")]
    names = ["O"] + [spelling.format(letter=letter, kind=kind) for letter, kind in tags]
    words = ["O"] + ["".join(tag) for tag in tags]
    transitions, start, end = cuseq.allowed_transitions(names)
    for length in (1, 2, 3):
        for path in itertools.product(range(len(names)), repeat=length):
            score = start[path[0]] + transitions[path[:-1], path[1:]].sum() + end[path[-1]]
            assert score == (0 if re.fullmatch(GRAMMARS[scheme], "".join(words[tag] for tag in path)) else -np.inf)


def test_the_result_plugs_into_viterbi(device):
    allowed = cuseq.allowed_transitions(["B", "M", "E", "S"])
    emissions = device.put(np.array([[0, 9, 0, 1]] * 3, np.float32))
    scores, path = device.get(cuseq.viterbi(emissions, lengths=[3], **device.put(allowed._asdict())))
    assert (scores.dtype, path.tolist()) == (np.float32, [0, 1, 2])


@pytest.mark.parametrize("names", [{"I-PER": 2, "O": 0, "B-PER": 1}, {2: "I-PER", 0: "O", 1: "B-PER"}])
def test_a_dict_is_read_by_its_numbers_and_not_its_order(names):
    allowed = cuseq.allowed_transitions(names)
    assert allowed.start.tolist() == allowed.transitions[0].tolist() == [0, 0, -np.inf]


def test_a_named_scheme_overrides_the_guess():
    assert cuseq.allowed_transitions(["B", "I"]).end.tolist() == [0, 0]
    assert cuseq.allowed_transitions(["B", "I"], scheme="BIOES").end.tolist() == [-np.inf, -np.inf]


@pytest.mark.parametrize(
    ("names", "scheme", "error", "message"),
    [
        (["O", "B-PER", "PAD"], None, ValueError, r"tag_names\[2\] is 'PAD'"),
        (["B-PER", "I-PER", "LOC-B"], None, ValueError, r"tag_names\[2\] is 'LOC-B'"),
        (["B-X", "E-X", "U-X"], None, ValueError, "letters BEU"),
        (["B-X", "E-X"], "BIO", ValueError, "do not fit BIO"),
        (["O"], "IOB1", ValueError, "scheme must be one of"),
        ([], None, ValueError, "empty"),
        ("BIO", None, TypeError, "list of strings"),
        ([0, 1], None, TypeError, "list of strings"),
        ({"B", "I", "O"}, None, TypeError, "in the order of the tags"),
        ({0: "O", 2: "B"}, None, ValueError, "integers 0 to 1, each once"),
        ({"O": 0, "B": 0}, None, ValueError, "integers 0 to 1, each once"),
    ],
)
def test_bad_names_are_named(names, scheme, error, message):
    with pytest.raises(error, match=message):
        cuseq.allowed_transitions(names, scheme=scheme)
