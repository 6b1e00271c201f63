"""A release of PyTorch that lacks one of the private names that we use still gives the right answers."""

import pkgutil
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torchcrf

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "cuseq" / "torch"
NAMES = re.findall(r'_found\(\s*"(.+?)"', (PACKAGE / "_internals.py").read_text(encoding="utf-8"))


def test_this_pytorch_has_them_all():
    assert len(NAMES) > 20
    for name in NAMES:
        pkgutil.resolve_name(name)


def test_its_objects_have_the_attributes_that_we_read():
    jagged = torch.nested.nested_tensor([torch.ones(2), torch.ones(3)], layout=torch.jagged)
    source = (PACKAGE / "_internals.py").read_text(encoding="utf-8")
    read = re.findall(r'getattr\((jagged|module|rnn), "(\w+)"', source)
    owners = {"jagged": jagged, "module": torch.nn.Identity(), "rnn": torch.nn.GRU(1, 1)}
    assert len(read) > 5
    assert not [name for owner, name in read if not hasattr(owners[owner], name)]


def test_an_old_release_without_the_export_flag_is_asked_in_public(monkeypatch):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.12.0"))
    monkeypatch.delattr(torch.compiler, "_is_exporting_flag", raising=False)
    monkeypatch.setattr(torch.compiler, "is_exporting", lambda: "asked")
    assert runpy.run_path(PACKAGE / "_internals.py")["is_exporting"]() == "asked"


def test_they_live_in_one_module():
    private = re.compile(r"(?<!cuseq\.)\b(torch|forward_ad)(\.\w+)*\._[A-Za-z]")
    users = [path.name for path in PACKAGE.rglob("*.py") if private.search(path.read_text(encoding="utf-8"))]
    assert users == ["_internals.py"]


@pytest.mark.parametrize(
    "lacking",
    [pytest.param(NAMES, id="all"), *(pytest.param([name], id=name, marks=pytest.mark.slow) for name in NAMES)],
)
def test_the_answers_without_them(lacking):
    subprocess.run([sys.executable, "-m", __name__, *lacking], cwd=ROOT, check=True)


def import_without(names):
    """PyTorch needs its own names, so they are hidden only from our look-up."""
    resolve = pkgutil.resolve_name
    pkgutil.resolve_name = lambda name: resolve("torch:absent" if name in names else name)
    import cuseq.torch

    pkgutil.resolve_name = resolve
    return cuseq.torch


def check_answers(ours):
    from tests.pytorch.common import HAS_TORCHSCRIPT, assert_close, jagged, packed, sequences, with_gradients
    from tests.pytorch.recurrent import answers, twins
    from tests.pytorch.test_episodes import assert_alike, rollout

    lstm, original = twins("LSTM", bidirectional=True)
    parts = sequences([3, 2], 3)
    assert_close(answers(lstm, packed, parts), answers(original, packed, parts))
    assert_close(lstm(jagged(parts))[1], original(packed(parts))[1])
    assert_alike(lstm, original, *rollout(lstm))
    assert_close(torch.func.vmap(lstm)(parts[0][None])[0][0], original(parts[0])[0])
    if HAS_TORCHSCRIPT:
        assert_close(torch.jit.trace(lstm, parts[0])(parts[1]), original(parts[1]))
    assert_close(torch.export.export(lstm, (parts[0],)).module()(parts[0]), original(parts[0]))

    crf, original = ours.CRF(3).double(), torchcrf.CRF(3).double()
    crf.load_state_dict(original.state_dict())
    x, tags, mask = torch.randn(4, 2, 3).double(), torch.randint(3, (4, 2)), torch.arange(8).view(4, 2) != 7
    assert_close(*(with_gradients([each(x, tags, mask)], each.parameters()) for each in (crf, original)))
    assert_close(*(torch.func.grad(each)(x, tags, mask) for each in (crf, original)))
    assert crf.decode(x, mask) == original.decode(x, mask)
    assert crf.decode_nbest(x, 1)[1][..., 0].T.tolist() == original.decode(x)

    integers = torch.tensor([[1, 2], [4, 3], [1, 1]]).unbind()  # the targets, and both kinds of length

    def by_us(x):
        rows, lengths = x[:, 0], torch.tensor([4])
        along = ours.segment_softmax(rows, lengths=lengths), ours.linear_scan(rows, 1.0, lengths=lengths)
        return ours.ctc_loss(x.log_softmax(2), *integers), *along

    def by_pytorch(x):
        loss = torch.nn.functional.ctc_loss(x.log_softmax(2), *integers)
        return loss, x[:, 0].softmax(0), x[:, 0].cumsum(0)

    x.requires_grad_()
    assert_close(with_gradients(by_us(x), [x]), with_gradients(by_pytorch(x), [x]))
    assert_close(*(torch.func.grad(lambda x, run=run: sum(map(torch.norm, run(x))))(x) for run in (by_us, by_pytorch)))


if __name__ == "__main__":
    check_answers(import_without(sys.argv[1:]))
