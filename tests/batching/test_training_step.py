"""`causal_lm_inputs` and the manual's `Trainer` recipe, against the same model on padded sequences."""

import copy
import itertools

import numpy as np
import pytest

import cuseq
from tests.notebooks.manual import run_page

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from cuseq.torch import causal_lm_inputs  # noqa: E402

TINY = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "initializer_range": 0.5}
HEADS = {"num_key_value_heads": 2, "head_dim": 8, "intermediate_size": 32}
TEXTS = [
    "The cat sat on the mat and looked at the door.",
    "Rain.",
    "Prices rose by three percent in March, the office said on Tuesday.",
    "She opened the letter.",
    "Yes",
    "It was late when the train came in.",
]


@pytest.fixture(scope="module")
def packed_trainer():
    return run_page("packing.md", until="def packed_trainer")["packed_trainer"]


def packed_loss(model, rows):
    return model(**causal_lm_inputs(rows)).loss


def padded_loss(model, sequences):
    width = max(map(len, sequences))
    ids = torch.tensor([sequence + [0] * (width - len(sequence)) for sequence in sequences])
    mask = torch.tensor([[1] * len(sequence) + [0] * (width - len(sequence)) for sequence in sequences])
    return model(input_ids=ids, attention_mask=mask, labels=ids.masked_fill(mask == 0, -100)).loss


def packed_rows(sequences, capacity):
    x = cuseq.Ragged.from_list(sequences, dtype=np.uint16)
    rows = cuseq.fill_packs(x, cuseq.pack(x.lengths, capacity), capacity)
    assert len(rows.values) < len(sequences)
    assert (rows.sequence_numbers == -1).sum() > 1
    return rows


def assert_trains_as_padded(model, sequences, capacity):
    found, expected = packed_loss(model, packed_rows(sequences, capacity)), padded_loss(model, sequences)
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=0)
    parameters = list(model.parameters())
    gradients = torch.autograd.grad(found, parameters), torch.autograd.grad(expected, parameters)
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


def tiny_model(kind, attention="sdpa"):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **TINY, **HEADS, bos_token_id=0, eos_token_id=0, use_cache=True)
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention).eval()


def random_sequences():
    rng = np.random.default_rng(0)
    return [rng.integers(50, size=length).tolist() for length in (7, 1, 3, 12, 5, 2, 4)]


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("kind", ["gpt2", "gpt_neox", "llama", "mistral", "qwen3", "gemma3_text"])
def test_the_loss_and_gradients_are_the_padded_ones(kind, attention):
    assert_trains_as_padded(tiny_model(kind, attention), random_sequences(), 13)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda rows, given: {"use_cache": True},
        lambda rows, given: {"position_ids": None},
        lambda rows, given: {"attention_mask": torch.ones_like(given["input_ids"])},
        lambda rows, given: {"attention_mask": torch.as_tensor(rows.sequence_numbers >= 0)},
        lambda rows, given: {
            "labels": given["input_ids"].masked_fill(torch.as_tensor(rows.sequence_numbers < 0), -100)
        },
        lambda rows, given: {"labels": given["input_ids"].masked_fill(given["position_ids"] == 0, -100)},
    ],
    ids=[
        "a cache",
        "no positions",
        "a mask of ones",
        "an attention mask",
        "labels on first tokens",
        "labels on padding",
    ],
)
def test_each_argument_is_needed(mistake):
    model, sequences = tiny_model("gpt2"), random_sequences()
    rows, expected = packed_rows(sequences, 13), padded_loss(model, sequences)
    model.register_forward_pre_hook(lambda _, args, given: (args, given | mistake(rows, given)), with_kwargs=True)
    assert abs(packed_loss(model, rows) - expected) > 1e-2


def plain_flash_attention(*_):
    """What Transformers imports from flash-attn, which needs a GPU, in PyTorch's own operations."""

    def dense(*qkv, **_):
        heads_first = (part.transpose(-2, -3) for part in qkv)
        return torch.nn.functional.scaled_dot_product_attention(*heads_first, is_causal=True).transpose(-2, -3)

    def varlen(*qkv, cu_seqlens_q, **_):
        bounds = itertools.pairwise(cu_seqlens_q.tolist())
        return torch.cat([dense(*(part[start:stop] for part in qkv)) for start, stop in bounds])

    return (dense, varlen, None, None, None), (lambda **_: {}, None)


def test_flash_attention_keeps_the_sequences_of_several_rows_apart(monkeypatch):
    model, sequences = tiny_model("llama").double(), random_sequences()
    rows, expected = packed_rows(sequences, 13), padded_loss(model, sequences)
    monkeypatch.setattr(
        "transformers.modeling_flash_attention_utils.lazy_import_flash_attention", plain_flash_attention
    )
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    inputs = causal_lm_inputs(rows)
    torch.testing.assert_close(model(**inputs).loss, expected, rtol=1e-5, atol=0)  # other kinds ignore its arguments
    model.config._attn_implementation = "flash_attention_2"
    torch.testing.assert_close(model(**inputs).loss, expected, rtol=1e-5, atol=0)
    assert abs(model(**inputs | {"cu_seq_lens_q": None}).loss - expected) > 1e-2


def a_tokenizer():
    tokenizers = pytest.importorskip("tokenizers")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<pad>": 0}, "<pad>"))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>")


@pytest.mark.parametrize("rows_at_once", [1, 3])
def test_the_manuals_trainer_takes_the_step_of_the_padded_batch(packed_trainer, tmp_path, rows_at_once):
    model, sequences = tiny_model("llama"), random_sequences()
    before = copy.deepcopy(model)
    expected = padded_loss(before, sequences)
    expected.backward()
    one_plain_step = {"max_steps": 1, "optim": "sgd", "learning_rate": 1.0, "max_grad_norm": 0, "save_strategy": "no"}
    all_packs = {"per_device_train_batch_size": rows_at_once, "gradient_accumulation_steps": 3 // rows_at_once}
    arguments = transformers.TrainingArguments(tmp_path, use_cpu=True, **one_plain_step, **all_packs)
    trainer = packed_trainer(model, cuseq.Ragged.from_list(sequences), 13, arguments, processing_class=a_tokenizer())
    assert trainer.train().training_loss == pytest.approx(expected.item(), rel=1e-5)
    for stepped, original in zip(model.parameters(), before.parameters(), strict=True):
        torch.testing.assert_close(stepped, original - original.grad, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("kind", ["bloom", "mpt", "mamba"])
def test_the_manuals_trainer_refuses_a_model_that_ignores_the_positions(packed_trainer, kind):
    with pytest.raises(AssertionError, match="mixes the sequences"):
        packed_trainer(tiny_model(kind, "eager"), cuseq.Ragged.from_list(random_sequences()), 13, None)


@pytest.mark.slow
def test_distilgpt2():
    name = "distilbert/distilgpt2"
    sequences = transformers.AutoTokenizer.from_pretrained(name)(TEXTS)["input_ids"]
    assert_trains_as_padded(transformers.AutoModelForCausalLM.from_pretrained(name).eval(), sequences, 24)
