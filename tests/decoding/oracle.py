"""Models as dicts, and decoding by trying every path. None of this shares code with cuseq."""

import collections
import itertools
import math

import numpy as np

import cuseq

NO_PRUNING = {"beam": 10**9, "beam_margin": math.inf, "label_floor": -math.inf}
TINY = """\\data\\
ngram 1=6
ngram 2=4
ngram 3=2

\\1-grams:
-2.5\t<unk>\t0
-99\t<s>\t-0.25
-1\t</s>
-0.5\tthe\t-0.5
-0.75\tcat\t0.125
-1.5\tcafé

\\2-grams:
-0.25\t<s> the\t-0.0625
-0.375\tthe cat\t-0.75
-0.5\tcat </s>
-1.25\tthe café

\\3-grams:
-0.125\t<s> the cat
-0.03125\tthe cat </s>

\\end\\
"""
# Worked out on paper, in log10.
TINY_SCORES = {"the cat": -0.40625, "the café": -2.5625, "cat the": -2.875, "": -1.25, "the dog": -4.3125}


def load(folder, content, name="model.arpa"):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return cuseq.NgramModel.from_arpa(path)


def random_ngrams(seed, words, order, count=40, is_closed=False):
    """From n-grams to a log10-probability and back-off. Unless it is closed, contexts and suffixes go missing."""
    rng = np.random.default_rng(seed)
    ngrams = {(word,) for word in ("<s>", "</s>", "<unk>", *words)}
    for _ in range(count):
        sentence = ("<s>", *map(str, rng.choice([*words, "<unk>"], rng.integers(order + 2))), "</s>")
        for size, first in itertools.product(range(2, order + 1), range(len(sentence))):
            if first + size <= len(sentence) and (is_closed or rng.random() < 0.4):
                ngrams.add(sentence[first : first + size])
    return {ngram: (-rng.integers(1, 200) / 64, rng.integers(-64, 16) / 64) for ngram in sorted(ngrams)}


def arpa_of(ngrams, order, seed=0):
    """The lines of each section are shuffled."""
    sections = [[ngram for ngram in ngrams if len(ngram) == size] for size in range(1, order + 1)]
    lines = ["\\data\\", *(f"ngram {size}={len(each)}" for size, each in enumerate(sections, 1))]
    for size, section in enumerate(sections, 1):
        lines += ["", f"\\{size}-grams:"]
        for at in np.random.default_rng(seed).permutation(len(section)):
            log10_prob, backoff = ngrams[section[at]]
            lines.append(f"{log10_prob}\t{' '.join(section[at])}" + f"\t{backoff}" * (size < order))
    return "\n".join([*lines, "", "\\end\\", ""])


def word_scores(ngrams, order, words):
    """The natural log of the probability of each word, and then of </s>."""

    def log10_prob(ngram):
        return ngrams[ngram][0] if ngram in ngrams else ngrams.get(ngram[:-1], (0, 0))[1] + log10_prob(ngram[1:])

    known = ("<s>", *(word if (word,) in ngrams else "<unk>" for word in words), "</s>")
    return [math.log(10) * log10_prob(known[max(stop - order, 0) : stop]) for stop in range(2, len(known) + 1)]


def fused(ngrams, order, words, alpha=0.5, beta=1.5):
    """What the model adds to a text, as the manual says."""
    *each, end = word_scores(ngrams, order, words)
    each = [score if (word,) in ngrams else -16 - len(word) for word, score in zip(words, each, strict=True)]
    return alpha * (sum(each) + end) + beta * len(words)


def occurrences(hotwords, words):
    phrases = [hotword.split() for hotword in hotwords]
    return sum(words[at : at + len(phrase)] == phrase for phrase in phrases for at in range(len(words)))


def log_softmax(logits):
    logits = np.asarray(logits, float)
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)


def every_text(logits, texts, bonus=lambda words: 0, is_spaced=True):
    """(text, score, likeliest path) for every text, best first. Label 0 is the blank, and a space breaks words."""
    log_probs, found = log_softmax(logits), collections.defaultdict(list)
    for path in itertools.product(*(np.flatnonzero(row > -np.inf).tolist() for row in log_probs)):
        written = [texts[label] for label, _ in itertools.groupby(path) if texts[label]]
        words = "".join(written).split() if is_spaced else written
        score = log_probs[np.arange(len(path)), list(path)].sum() + bonus(words)
        found[(" " * is_spaced).join(words)].append((score, path))
    ranked = [
        (text, np.logaddexp.reduce([score for score, _ in paths]), max(paths)[1]) for text, paths in found.items()
    ]
    return sorted(ranked, key=lambda each: -each[1])


def spoken(labels, path, height=12.0):
    """Logits for one sequence, in which these labels stand out."""
    return height * np.eye(len(labels), dtype=np.float32)[None, [labels.index(label) for label in path]]


def babble(seed, lengths, labels, dtype=np.float32):
    """Logits that are as peaked as a real model's, with runs of one label and many blanks."""
    rng = np.random.default_rng(seed)
    rows = sum(lengths)
    path = (rng.integers(labels, size=rows) * (rng.random(rows) < 0.7)).repeat(rng.integers(1, 4, rows))[:rows]
    logits = 1.5 * rng.normal(size=(rows, labels))
    logits[np.arange(rows), path] += rng.uniform(0, 16, rows)
    return cuseq.Ragged.from_lengths(logits.astype(dtype), lengths)
