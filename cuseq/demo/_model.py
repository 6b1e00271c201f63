"""Finding and checking the files of a trained BiGRU-CRF in jieba's layout."""

import importlib.util
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cuseq.paddle import load_parameter

GRUS = 4  # two layers of two directions
UNKNOWN = "OOV"


class Model(NamedTuple):
    vocabulary: dict[str, int]
    tag_names: list[str]
    parameters: dict[str, NDArray[Any]]


def read_model(folder: Path | None = None) -> Model:
    """The model in `folder`, or jieba's own."""
    folder = folder or _jieba_folder()
    vocabulary = {token: number for number, token in _read_dictionary(folder / "word.dic")}
    if UNKNOWN not in vocabulary:
        raise ValueError(f"{folder / 'word.dic'} lacks {UNKNOWN}, the token for unknown characters")
    tags = dict(_read_dictionary(folder / "tag.dic"))
    if not tags or sorted(tags) != list(range(len(tags))):
        raise ValueError(f"{folder / 'tag.dic'} must number its tags from 0, with no gaps")
    parameters = _read_parameters(folder / "model_baseline", max(vocabulary.values()) + 1, len(tags))
    return Model(vocabulary, [tags[number] for number in range(len(tags))], parameters)


def _jieba_folder() -> Path:
    package = importlib.util.find_spec("jieba")  # found, not imported: only its files are needed
    if not package or not package.origin:
        raise ModuleNotFoundError(name="jieba")
    return Path(package.origin).with_name("lac_small")


def _read_dictionary(path: Path) -> list[tuple[int, str]]:
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")  # `splitlines` would also cut at some tokens
    except UnicodeError:
        raise ValueError(f"{path} is not UTF-8 text") from None
    entries = []
    for line_number, line in enumerate(lines, 1):
        number, tab, token = line.partition("\t")
        if number.isdecimal() and tab:
            entries.append((int(number), token))
        elif line.strip():
            raise ValueError(f"line {line_number} of {path} must be a number, a tab and a token")
    return entries


def _read_parameters(folder: Path, tokens: int, tags: int) -> dict[str, NDArray[Any]]:
    parameters: dict[str, NDArray[Any]] = {}

    def load_checked(name: str, *shape: int | None) -> tuple[int, ...]:
        array = parameters[name] = load_parameter(folder / name).astype(np.float32, copy=False)
        sizes_fit = all(size in (None, had) for size, had in zip(shape, array.shape, strict=False))
        if array.ndim != len(shape) or not sizes_fit:
            needed = str(shape).replace("None", "any")
            raise ValueError(f"{folder / name} has shape {array.shape}, but the rest of the model needs {needed}")
        if not np.isfinite(array).all():
            raise ValueError(f"{folder / name} holds numbers that are not finite")
        return array.shape

    embedded, width = load_checked("word_emb", None, None)
    if embedded < tokens:
        raise ValueError(f"{folder / 'word_emb'} has {embedded} rows, but word.dic numbers {tokens} tokens")
    hidden = load_checked("fc_0.w_0", width, None)[1] // 3
    for k in range(GRUS):
        load_checked(f"fc_{k}.w_0", width if k < 2 else 2 * hidden, 3 * hidden)
        load_checked(f"fc_{k}.b_0", 3 * hidden)
        load_checked(f"gru_{k}.w_0", hidden, 3 * hidden)
        load_checked(f"gru_{k}.b_0", 1, 3 * hidden)
    load_checked(f"fc_{GRUS}.w_0", 2 * hidden, tags)
    load_checked(f"fc_{GRUS}.b_0", tags)
    load_checked("crfw", tags + 2, tags)
    return parameters
