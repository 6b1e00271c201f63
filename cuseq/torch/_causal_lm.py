"""Packed rows as the arguments of a Hugging Face causal language model."""

from typing import Any

import torch

from cuseq._api.batching import PackedRows
from cuseq._device.tensors import to_tensor

_NO_LABEL = -100


def causal_lm_inputs(rows: PackedRows) -> dict[str, Any]:
    """Turn packed rows into the arguments of a Hugging Face causal language model, keeping their sequences apart.

    `model(**inputs)` then has the loss and the gradients of the same sequences in a padded batch. Add no
    `attention_mask`, which would hide the boundaries. The model must find them in `position_ids`, as GPT-2 and Llama do
    in Transformers 5; [the manual](packing.md#training-a-causal-language-model-on-packs) shows how to check that.

    Args:
        rows: The result of `cuseq.fill_packs`, for sequences of token ids.

    Returns:
        A dict of `input_ids`, `position_ids` and `labels`, which are new int64 tensors of shape (packs, capacity) on
        the device of `rows`, and of `use_cache=False`. The padding has the id 0. It has the label -100, as does the
        first token of each sequence. On a machine with a GPU, the dict also holds flash attention's `cu_seq_lens_q`,
        `cu_seq_lens_k`, `max_length_q` and `max_length_k`.

    Raises:
        TypeError: If `rows` is not a `PackedRows` with one integer for each token.

    Examples:
        >>> x = cuseq.Ragged.from_list([[1, 2], [3, 4, 5], [6], [7]])
        >>> inputs = cuseq.torch.causal_lm_inputs(cuseq.fill_packs(x, cuseq.pack(x.lengths, 4), 4))
        >>> inputs["input_ids"].tolist()
        [[3, 4, 5, 6], [1, 2, 7, 0]]
        >>> inputs["labels"].tolist()
        [[-100, 4, 5, -100], [-100, 2, -100, -100]]
    """
    if not isinstance(rows, PackedRows):
        raise TypeError(f"rows must be the result of cuseq.fill_packs, not {type(rows).__name__}")
    if rows.values.ndim != 2 or (rows.values.dtype.kind not in "iu" and rows.values.size):
        found = f"{rows.values.dtype} of shape {rows.values.shape}"
        raise TypeError(f"rows.values must be integer token ids of shape (packs, capacity), not {found}")
    is_padding = to_tensor(rows.sequence_numbers) < 0
    ids = to_tensor(rows.values).long().masked_fill(is_padding, 0)  # the fill may be outside the vocabulary
    positions = to_tensor(rows.position_ids).clone()
    # A label on a first token would train the sequence before it to predict that token.
    labels = ids.masked_fill(is_padding | (positions == 0), _NO_LABEL)
    # With a cache, Transformers does not look for boundaries in the positions.
    inputs = {"input_ids": ids, "position_ids": positions, "labels": labels, "use_cache": False}
    return inputs | _for_flash_attention(rows) if torch.accelerator.is_available() else inputs


def _for_flash_attention(rows: PackedRows) -> dict[str, Any]:
    """Without these, flash attention finds the boundaries only in a batch of one row."""
    offsets, longest = to_tensor(rows.cu_seqlens).clone(), rows.max_seqlen
    return {"cu_seq_lens_q": offsets, "cu_seq_lens_k": offsets, "max_length_q": longest, "max_length_k": longest}
