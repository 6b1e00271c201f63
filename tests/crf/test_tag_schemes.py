import itertools
import re

import numpy as np
import pytest

import cuseq

pytestmark = pytest.mark.filterwarnings("error")

# Well-formed sequences of letters, each followed by the kind of its span. The schemes are in the manual's order.
GRAMMARS = {
    "IO": r"(O|I.)*",
    "BIO": r"(O|B(.)(I\2)*)*",
    "IOB1": r"(O|I(.)([IB]\2)*)*",
    "IOE": r"(O|E.|I(.)(I\2)*E\2)*",
    "BIOES": r"(O|S.|B(.)(I\2)*E\2)*",
    "BILOU": r"(O|U.|B(.)(I\2)*L\2)*",
    "BMES": r"(O|S.|B(.)(M\2)*E\2)*",
}


@pytest.mark.parametrize("spelling", ["{letter}-{kind}", "{kind}-{letter}", "{letter}_a-{kind}"])
@pytest.mark.parametrize("scheme", GRAMMARS)
def test_exactly_the_well_formed_paths_are_allowed(scheme, spelling):
    tags = [(letter, kind) for kind in "xy" for letter in scheme.strip("1").replace("O", "")]
    names = ["O"] + [spelling.format(letter=letter, kind=kind) for letter, kind in tags]
    words = ["O"] + ["".join(tag) for tag in tags]
    transitions, start, end = cuseq.allowed_transitions(names, scheme=scheme if scheme == "IOB1" else None)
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


def test_only_i_and_o_tags_mean_io():
    emissions = np.float32([[0, 9], [0, 9], [9, 0]])
    _, path = cuseq.viterbi(emissions, lengths=[3], **cuseq.allowed_transitions(["O", "I-PER"])._asdict())
    assert path.tolist() == [1, 1, 0]


def letters_of(scheme):
    return scheme.strip("1").replace("O", "")


def well_formed(words, scheme):
    paths = (path for length in (1, 2, 3) for path in itertools.product(words, repeat=length))
    return {path for path in paths if re.fullmatch(GRAMMARS[scheme], "".join(path))}


def stranded(words, scheme):
    used = set().union(*well_formed(words, scheme))
    return ["-".join(word) for word in words if word not in used]


def allowed_paths(words, **options):
    transitions, start, end = cuseq.allowed_transitions(["-".join(word) for word in words], **options)
    paths = (path for length in (1, 2, 3) for path in itertools.product(range(len(words)), repeat=length))
    allowed = (path for path in paths if start[path[0]] + transitions[path[:-1], path[1:]].sum() + end[path[-1]] == 0)
    return {tuple(words[tag] for tag in path) for path in allowed}


@pytest.mark.parametrize("scheme", GRAMMARS)
def test_exactly_the_tags_on_no_well_formed_path_are_refused(scheme):
    for words in itertools.combinations(["O", *(letter + kind for kind in "xy" for letter in letters_of(scheme))], 3):
        if expected := stranded(words, scheme):
            with pytest.raises(ValueError, match=f"under {scheme}, no well-formed path holds") as refusal:
                allowed_paths(words, scheme=scheme)
            assert re.findall(r"'(.+?)'", str(refusal.value)) == expected
        else:
            assert allowed_paths(words, scheme=scheme) == well_formed(words, scheme)


def test_the_default_is_the_first_scheme_that_reaches_every_tag():
    chosen = set()
    for words in itertools.combinations(["O", "Bx", "Ix", "Ex", "Sx", "Lx", "Mx", "By", "Iy", "Ey"], 3):
        if scheme := next((scheme for scheme in GRAMMARS if not stranded(words, scheme)), None):
            assert allowed_paths(words) == well_formed(words, scheme)
            chosen.add(scheme)
        else:
            with pytest.raises(ValueError, match=r"no well-formed path holds|do not fit"):
                allowed_paths(words)
    assert chosen == set(GRAMMARS)


@pytest.mark.parametrize(
    ("names", "scheme", "error", "message"),
    [
        (["O", "B-PER", "PAD"], None, ValueError, r"tag_names\[2\] is 'PAD'"),
        (["B-PER", "I-PER", "LOC-B"], None, ValueError, r"tag_names\[2\] is 'LOC-B'"),
        (["O", "P", "L"], None, ValueError, r"no name has a letter \('L' has one\)"),
        (["O", "PER", "<pad>"], None, ValueError, r"tag_names\[2\] is '<pad>'"),
        (["O", "PER", "O\n"], None, ValueError, r"tag_names\[2\]"),
        (["O", "PER", ""], None, ValueError, r"tag_names\[2\] is ''"),
        (["O", "B:PER", "I:PER"], None, ValueError, r"tag_names\[1\] is 'B:PER'"),
        (["O", "PER/B", "PER/I"], None, ValueError, r"tag_names\[1\] is 'PER/B'"),
        (["LABEL_0", "LABEL_1"], None, ValueError, "is 'LABEL_0'.*one is \"O\""),
        (["O", "E-MAIL-B"], None, ValueError, "ambiguous: the label of 'E-MAIL-B' may be 'MAIL-B' or 'E-MAIL'"),
        (["O", "B-PER", "I-LOC"], None, ValueError, "holds 'I-LOC', and no other scheme.*tag_spans"),
        (["B", "I"], "BIOES", ValueError, "under BIOES, no well-formed path holds 'B', 'I'; add"),
        (["B-X", "E-X", "U-X"], None, ValueError, "letters BEU"),
        (["B-X", "E-X"], "BIO", ValueError, "do not fit BIO"),
        (["O"], "IOE2", ValueError, "scheme must be one of"),
        (["O"] * 70000, None, ValueError, "70000 tags, but the limit is 65536"),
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
