"""The jobs of CTC's sums, alignment and decoding."""

import tempfile
from pathlib import Path

import numpy as np

import cuseq
from cuseq._device import Array
from cuseq.selftest._inputs import Put, Results, batch, random

_LENGTHS = (9, 0, 90)  # the last one's target takes two warps
_LABELS = ["", *" ab" * 12]  # which take two turns of a warp
_ARPA = r"""
\data\
ngram 1=5
ngram 2=4
ngram 3=1

\1-grams:
-99 <s> -0.2
-1 </s>
-3 <unk>
-0.5 a -0.3
-1 ab 0.1

\2-grams:
-0.2 a a -1.5e-1
-0.7 ab </s>
-0.1 <s> ab -0.25
-0.4 a </s>

\3-grams:
-0.05 a a </s>

\end\
"""


def gradients(scale: float, put: Put) -> Results:
    return cuseq.ctc_gradients(batch(put, _LENGTHS, 7) * scale, _targets(_LENGTHS))


def long_gradients(put: Put) -> Results:
    """The CPU keeps only checkpoints of a lattice of this size."""
    return cuseq.ctc_gradients(batch(put, (2700,), 7), _targets((2700,)))


def align(put: Put) -> Results:
    return cuseq.ctc_align(batch(put, _LENGTHS, 7), _targets(_LENGTHS))


def with_offsets(put: Put) -> Results:
    """float32 has few values near this offset, so paths tie, and only the alignment's score is compared."""
    scores = cuseq.Ragged.from_lengths(put(random(sum(_LENGTHS), 7) - 1e6), _LENGTHS)
    targets = _targets(_LENGTHS)
    return *cuseq.ctc_gradients(scores, targets), cuseq.ctc_align(scores, targets)[0]


def decoding(put: Put) -> Results:
    lm = _language_model()
    decoder = cuseq.CTCDecoder(_LABELS, lm, beam=12)
    scores = batch(put, (9, 0, 40), len(_LABELS)) * 4
    words = decoder.words(scores.to_padded(), lengths=scores.lod, hotwords=["ba b"])
    return decoder.decode_nbest(scores, 3)[0], words["stop"], words["probability"], lm.score(["ab a a", "b", "ab"])


def streaming(put: Put) -> Results:
    stream = cuseq.CTCDecoder(_LABELS, _language_model(), beam=12).stream(hotwords=["ba b"])
    scores = put(random(40, len(_LABELS), dtype="float16", scale=4))
    texts = stream.feed(scores[:15]), stream.feed(scores[15:]), stream.finish()
    return tuple(np.frombuffer(text.encode(), np.uint8) for text in texts)


def _language_model() -> cuseq.NgramModel:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.arpa")
        path.write_text(_ARPA, encoding="utf-8")
        return cuseq.NgramModel.from_arpa(path, progress=False)


def _targets(lengths: tuple[int, ...]) -> list[Array]:
    return [np.random.default_rng(0).integers(1, 7, length // 2) for length in lengths]
