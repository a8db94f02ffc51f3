"""Tokens score the same wherever their padding is. The oracle runs each text alone."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from torch import nn

from tests.pytorch.reference import assert_scores, collect
from xfscore.torch import score_layers

pytestmark = pytest.mark.usefixtures("seeded")
LENGTHS, PAD = [3, 7, 5, 2, 6, 5, 4, 7, 1, 3, 6, 2], 1


class Tagger(nn.Module):
    """Numbers positions from the edge of the tensor, and reads its result from the last one."""

    def __init__(self):
        super().__init__()
        self.tokens, self.types, self.positions = (nn.Embedding(20, 4) for _ in range(3))
        self.block, self.head = nn.Tanh(), nn.Linear(4, 3)

    def forward(self, input_ids, attention_mask=None, token_type_ids=None, position_ids=None):
        if position_ids is None:
            position_ids = torch.arange(input_ids.shape[1])
        hidden = self.tokens(input_ids) + self.types(token_type_ids) + self.positions(position_ids)
        return self.head(self.block(hidden)[:, -1])


def tiny(family):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": 20}
    ids = {"pad_token_id": PAD, "bos_token_id": 0, "eos_token_id": 0}
    config = getattr(transformers, f"{family}Config")(**sizes, **ids, intermediate_size=16)
    return getattr(transformers, f"{family}Model")(config)


def texts():
    return [
        {"input_ids": torch.randint(2, 20, (n,)), "token_type_ids": torch.randint(2, (n,))}
        for n in LENGTHS
    ]


def padded(sequences, side, value=0):
    return nn.utils.rnn.pad_sequence(sequences, True, value, side)


def encoded(texts, side):
    inputs = {key: padded([text[key] for text in texts], side, PAD) for key in texts[0]}
    masks = [text.get("attention_mask", torch.ones_like(text["input_ids"])) for text in texts]
    return inputs | {"attention_mask": padded(masks, side)}


def alone(model, name, texts):
    def run():
        for text in texts:
            model(**{key: value[None] for key, value in text.items()})

    return [output[0] for output in collect(model, name, run)]


def in_batches(texts, labels, side):
    for start in range(0, len(texts), 4):
        y = labels[start : start + 4]
        yield encoded(texts[start : start + 4], side), padded(y, side) if type(y) is list else y


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize(
    ("family", "name"),
    [(None, "block"), ("GPT2", "h.1"), ("Roberta", "encoder"), ("Bert", "encoder")],
)
def test_either_side(family, name, side):
    model, data, y = tiny(family) if family else Tagger(), texts(), torch.arange(12) % 2
    outputs, by_token = alone(model, name, data), [torch.randint(3, (n,)) for n in LENGTHS]
    for labels, pool, X in [
        (y, "mean", torch.stack([output.mean(0) for output in outputs])),
        (y, "last", torch.stack([output[-1] for output in outputs])),
        (by_token, "mean", torch.cat(outputs)),
    ]:
        scores = score_layers(
            model, in_batches(data, labels, side), name, channel_dim=-1, pool=pool
        )
        assert_scores(scores[name], X, y if labels is y else torch.cat(labels), 1e-3)


def test_a_pooler_that_reads_the_first_position():
    model, data, y = tiny("Bert"), texts(), torch.arange(12) % 2
    actual = score_layers(model, in_batches(data, y, "left"), "pooler")["pooler"]
    assert_scores(actual, torch.stack(alone(model, "pooler", data)), y, 1e-3)


def test_the_heads_of_gpt2():
    model, data, y = tiny("GPT2"), texts(), torch.arange(12) % 2

    def by_head(output, mask):
        return ((output * mask[..., None]).sum(1) / mask.sum(1, True)).unflatten(-1, (2, 4))

    name = "h.0.attn.c_proj:input"
    heads = score_layers(model, in_batches(data, y, "left"), name, pool=by_head)[name]
    flat = score_layers(model, in_batches(data, y, "right"), name, channel_dim=-1)[name]
    torch.testing.assert_close(heads, flat.view(2, 4), rtol=1e-3, atol=1e-6)


def test_the_last_position_stays_a_token_for_those_who_read_it():
    model, data, y = Tagger(), texts(), torch.arange(12) % 2
    actual = score_layers(model, in_batches(data, y, "left"), "head")["head"]
    assert_scores(actual, torch.stack(alone(model, "head", data)), y)
    actual = score_layers(model, in_batches(data, y, "left"), "block", pool=lambda x, _: x[:, -1])
    assert_scores(actual["block"], torch.stack([x[-1] for x in alone(model, "block", data)]), y)


def test_later_batches_stay_whole_and_the_caller_s_are_not_changed():
    model, sizes = Tagger(), []
    batches = list(in_batches(texts(), torch.arange(12) % 2, "left"))
    before = [x["input_ids"].clone() for x, _ in batches]
    with model.tokens.register_forward_hook(lambda *call: sizes.append(len(call[2]))):
        score_layers(model, batches, "block", channel_dim=-1)
    assert sizes == [1, 1, 1, 1, 4, 4]
    torch.testing.assert_close([x["input_ids"] for x, _ in batches], before)


def test_holes_text_labels_and_weights_stay_with_their_tokens():
    model, data = Tagger(), texts()
    for text, n in zip(data, LENGTHS, strict=True):
        text["attention_mask"] = (torch.arange(n) != 2).long()
    y, weights = ([torch.randint(3, (n,)) for n in LENGTHS] for _ in range(2))
    batches = [
        encoded(data[rows], "left")
        | {"labels": np.array(list("abc"))[padded(y[rows], "left")].tolist()}
        | {"sample_weight": padded(weights[rows], "left", 5)}
        for rows in (slice(6), slice(6, 12))
    ]
    repeats = torch.cat(weights) * torch.cat([text["attention_mask"] for text in data])
    X = torch.cat(alone(model, "block", data)).repeat_interleave(repeats, 0)
    actual = score_layers(model, batches, "block", channel_dim=-1)["block"]
    assert_scores(actual, X, torch.cat(y).repeat_interleave(repeats))


def test_the_caller_s_position_ids_are_kept():
    model, y = Tagger(), torch.arange(12) % 2
    inputs = encoded(texts(), "left") | {"position_ids": torch.arange(7)[None] + 3}
    (output,), mask = collect(model, "block", lambda: model(**inputs)), inputs["attention_mask"]
    actual = score_layers(model, [(inputs, y)], "block", channel_dim=-1)["block"]
    assert_scores(actual, (output * mask[..., None]).sum(1) / mask.sum(1, True), y)


@pytest.mark.parametrize(
    "form", [torch.clone, torch.Tensor.to_sparse, scipy.sparse.csr_matrix, pd.DataFrame]
)
def test_as_many_concepts_as_positions_stay_in_their_order(form):
    model, data, y = Tagger(), texts(), torch.rand(len(LENGTHS), max(LENGTHS)) > 0.5
    y[:2], y[2:4] = True, False
    # The first batch has its padding cut off, and the second has it moved.
    batches = [(encoded(data, "left"), form(y))] * 2 + [(encoded(data, "right"), form(y))]
    actual = score_layers(model, batches, "block", channel_dim=-1, per_target=True)["block"]
    X = torch.stack([output.mean(0) for output in alone(model, "block", data)])
    for scores, concept in zip(actual, y.T, strict=True):
        assert_scores(scores, X, concept, 1e-4)
