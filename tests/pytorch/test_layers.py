import copy
import pickle
import threading
import weakref
from collections import OrderedDict, UserDict, namedtuple
from functools import partial
from pathlib import Path

import pytest
import torch
from torch import nn

import xfscore
from benchmarks.harness import Setting
from benchmarks.layers import WORKLOADS
from benchmarks.resnet import resnet18
from tests import oracle
from tests.pytorch.models import Echo, cnn, echoed, images, output_of, tokens
from tests.pytorch.reference import assert_scores, collect
from xfscore.torch import LayerScorer, score_layers

pytestmark = pytest.mark.usefixtures("seeded")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_equals_the_collected_activations(device):
    model, (_, y, batches) = cnn().to(device), images()
    layers = ["head", "relu", "norm", "conv", "flat"]
    scores = score_layers(model, iter(batches), layers, channel_dim={"relu": 1})
    assert list(scores) == ["conv", "norm", "relu", "flat", "head"]
    for name, actual in scores.items():
        X = output_of(model, name, [(x.to(device), y) for x, y in batches]).double()
        assert_scores(actual, X.mean((2, 3)) if X.ndim == 4 else X, y.to(device))


def test_many_small_batches_of_changing_form_in_reused_buffers():
    x, y = torch.randn(400, 3), torch.randint(3, (400,))
    kept = (torch.arange(400) % 5 > 0) | (torch.arange(400) >= 40)

    def batches():
        inputs, labels = torch.empty(4, 3), torch.empty(4, dtype=torch.int64)
        for number, rows in enumerate(torch.arange(400).split(4)):
            inputs.copy_(x[rows]), labels.copy_(y[rows])
            form = {20: labels.tolist(), 21: labels[:, None], 22: labels.float()}.get(
                number, labels
            )
            yield {
                "x": inputs,
                "label": form,
                "attention_mask": kept[rows] if number < 10 else None,
            }
        yield inputs[:0], labels[:0]

    assert_scores(score_layers(Echo(), batches(), "layer")["layer"], x[kept], y[kept], 1e-9)


def test_a_late_fault_names_its_layer():
    batches = [(torch.randn(4, width), torch.arange(4) % 2) for width in (2, 2, 3)]
    with pytest.raises(ValueError, match=r"^Layer 'layer': The features have shape \(3,\)"):
        score_layers(Echo(), batches, "layer")


@pytest.mark.parametrize("name", oracle.SCORES + oracle.TWO_GROUP_SCORES)
def test_every_score(name):
    x, y = (
        torch.randn(20, 3).relu(),
        torch.arange(20) % (2 if name in oracle.TWO_GROUP_SCORES else 3),
    )
    y = y + torch.rand(20) if name in oracle.REGRESSION_SCORES else y
    y[0] = -100
    result = echoed(x, y, score_func=oracle.function(name), ignore_index=-100)
    oracle.assert_exact(name, result, x, y, ignore_index=-100)


@pytest.mark.parametrize("labels", [("b", "a", "c"), (True, False, True), (0.5, 1.5, -2.0)])
def test_a_partial_and_labels_of_any_kind(labels):
    x, y, options = torch.randn(18, 3), labels * 6, {"per_class": True, "signed": True}
    x[0, 0] = torch.nan
    result = echoed(x, y, score_func=partial(xfscore.fscore, nan_policy="omit", **options))
    oracle.assert_exact("fscore", result, x, y, **options)


POOLS = {
    "mean": lambda s: s.double().mean(0),
    "max": lambda s: s.amax(0),
    "first": lambda s: s[0],
    "last": lambda s: s[-1],
}


@pytest.mark.parametrize("pool", POOLS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64], ids=str)
def test_pooling(pool, dtype):
    x, y, mask = tokens()
    x = (x * 4 + 100).to(dtype)
    X = torch.stack([POOLS[pool](s[m]) for s, m in zip(x[1:], mask[1:], strict=True)])
    assert_scores(echoed(x, y, mask.long(), pool=pool), X, y[1:], 1e-3)
    assert_scores(echoed(x.mT, y[:, None], mask, pool=pool, channel_dim=1), X, y[1:], 1e-3)
    whole = x.nan_to_num(90).clamp(min=0)
    X = torch.stack([POOLS[pool](sample) for sample in whole])
    assert_scores(echoed(whole, y, pool=pool), X, y, 1e-3)
    assert_scores(echoed(whole, y, mask.any(1), pool=pool), X[1:], y[1:], 1e-3)


def test_a_constant_channel_scores_zero_at_any_length():
    _, y, mask = tokens()
    assert echoed(torch.full((24, 7, 1), 0.1), y, mask) == 0


def test_a_function_pools_any_layout():
    x, y, mask = tokens()
    pool = lambda output, mask: output.nansum(0) * mask.sum(1, True)  # noqa: E731
    actual = echoed(x.transpose(0, 1), y, mask, pool=pool, channel_dim=None)
    assert_scores(actual, (x.nansum(1) * mask.sum(1, True))[1:], y[1:])


def sequence_first_encoder():
    layer = nn.TransformerEncoderLayer(4, 2, 8)
    encoder = nn.TransformerEncoder(layer, 2, nn.LayerNorm(4), enable_nested_tensor=False)
    return nn.Sequential(nn.Linear(4, 4), encoder)


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: nn.LSTM(4, 4), ""),
        (lambda: nn.TransformerEncoderLayer(4, 2, 8), ""),
        *((sequence_first_encoder, name) for name in ("0", "1", "1.norm", "1.layers.1.linear1")),
    ],
)
def test_steps_are_not_taken_for_as_many_samples(make, name):
    model, x, y = make(), torch.randn(6, 6, 4), torch.arange(6) % 2
    by_step = torch.randint(2, (6, 6))
    for batch in [(x, y), (x, by_step), (x[:5], y)]:
        with pytest.raises(ValueError, match="batch_first=False"):
            score_layers(model, [batch], name, channel_dim=-1)
    output = output_of(model, name, [(x, y)])
    actual = score_layers(model, [(x, y)], name, pool=lambda output, mask: output.mean(0))
    assert_scores(actual[name], output.mean(0), y)
    actual = score_layers(model, [(x, by_step)], name, pool=lambda out, mask: out.transpose(0, 1))
    assert_scores(actual[name], output.transpose(0, 1).flatten(0, 1), by_step.flatten())


def test_a_batch_that_shows_the_layout_settles_it_for_a_square_one():
    model, y = Echo(), torch.arange(6) % 2
    model.elsewhere = nn.LSTM(2, 2)
    batches = [(torch.randn(6, steps, 2), y) for steps in (5, 6)]
    actual = score_layers(model, batches, "layer", channel_dim=-1)["layer"]
    assert_scores(actual, torch.cat([x.mean(1) for x, _ in batches]), y.repeat(2))


def test_a_batch_first_module_is_believed_beside_a_sequence_first_one():
    model, x, y = Echo(), torch.randn(6, 6, 4), torch.arange(6) % 2
    model.layer, model.elsewhere = nn.GRU(4, 2, batch_first=True), nn.LSTM(2, 2)
    actual = score_layers(model, [(x, y)], "layer", channel_dim=-1)["layer"]
    assert_scores(actual, model(x)[0].mean(1), y)


@pytest.mark.parametrize(
    "pack",
    [
        partial(nn.utils.rnn.pack_sequence, enforce_sorted=False),
        partial(torch.nested.nested_tensor, layout=torch.jagged),
    ],
    ids=["packed", "jagged"],
)
def test_sequences_without_padding(pack):
    samples, y = [torch.randn(n, 3) for n in (2, 5, 1, 4, 4, 3)], torch.arange(6) % 2
    actual = score_layers(Echo(pack), [(samples, y)], "layer", channel_dim=-1)["layer"]
    assert_scores(actual, torch.stack([sample.mean(0) for sample in samples]), y)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_errors_name_a_nested_tensor():
    nested = torch.nested.nested_tensor([torch.ones(2, 3), torch.ones(2, 4)])
    with pytest.raises(ValueError, match="output is a nested tensor"):
        echoed(nested, [0, 1])
    with pytest.raises(TypeError, match="y is a nested tensor"):
        echoed(torch.ones(2, 3), nested)
    with pytest.raises(TypeError, match="y is a nested tensor"):
        echoed(torch.ones(2, 3), nested, per_target=True)
    with pytest.raises(TypeError, match="mask is a nested tensor"):
        echoed(torch.ones(2, 2, 3), [0, 1], nested)


def test_an_error_shows_the_whole_shape_of_many_targets():
    with pytest.raises(ValueError, match=r"y has shape \(4, 5, 6, 2\).*pass channel_dim=1"):
        echoed(torch.ones(4, 3, 5, 6), torch.ones(4, 5, 6, 2), per_target=True)


def test_pooling_in_blocks(monkeypatch):
    monkeypatch.setattr("xfscore.torch._pooling._BLOCK_ENTRIES", 300)
    x, y = torch.randn(7, 30, 4), torch.arange(7) % 2
    mask = torch.rand(7, 30) > 0.5
    for pool in ("mean", "max"):
        X = torch.stack([POOLS[pool](s[m]) for s, m in zip(x, mask, strict=True)])
        assert_scores(echoed(x, y, mask, pool=pool), X, y, 1e-3)


def test_modules_types_and_any_depth():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 2)
    model = nn.Sequential(nn.Linear(3, 4), encoder)
    batches = [(torch.randn(8, 5, 3), torch.arange(8) % 2)] * 2
    scored = partial(score_layers, model, batches, channel_dim=-1)
    inner = [f"1.layers.{block}.linear{number}" for block in (0, 1) for number in (1, 2)]
    # The attention holds a Linear that it never calls.
    assert list(scored(nn.Linear)) == ["0", *inner]
    assert list(scored("**.linear?")) == list(scored("1.**.layers.**.linear*")) == inner
    assert list(scored(encoder.layers)) == ["1.layers.0", "1.layers.1"]
    assert list(scored([model, model[0]])) == ["0", ""]
    assert list(scored("1.**"))[-1] == "1.layers.1"
    with pytest.raises(ValueError, match="never called"):
        scored("**.out_proj")
    dims = {model[0]: 1, nn.Linear: -1}
    scores = scored(nn.Linear, channel_dim=dims)
    assert_scores(
        scores["0"], model[0](batches[0][0]).mean(2).repeat(2, 1), batches[0][1].repeat(2)
    )
    assert scores[inner[0]].shape == (8,)


def test_the_input_of_a_layer():
    model, (_, y, batches) = cnn(), images()
    scores = score_layers(model, batches, ["relu", "relu:input", "head:0:input"], channel_dim=1)
    assert list(scores) == ["relu:input", "relu", "head:0:input"]
    assert_scores(scores["relu:input"], output_of(model, "norm", batches).mean((2, 3)), y)
    assert_scores(scores["head:0:input"], output_of(model, "flat", batches), y)


def test_an_input_that_is_passed_by_keyword():
    x, y, mask = tokens()
    batch = {"attention_mask": mask, "x": x, "labels": y}
    actual = score_layers(Echo(), [batch], ":input", channel_dim=-1)[":input"]
    assert_scores(actual, x.nanmean(1)[1:], y[1:])


def test_a_function_may_keep_more_axes():
    x, y, by_token = torch.randn(12, 5, 6), torch.arange(12) % 2, torch.randint(2, (12, 5))
    by_head = echoed(x, y, pool=lambda output, mask: output.mean(1).unflatten(-1, (2, 3)))
    assert by_head.shape == (2, 3)
    assert_scores(by_head.flatten(), x.mean(1), y)
    by_head = echoed(x, by_token, pool=lambda output, mask: output.unflatten(-1, (2, 3)))
    assert_scores(by_head.flatten(), x.flatten(0, 1), by_token.flatten())


def test_a_mapping_is_passed_as_keywords_where_it_fits():
    x, y, mask = tokens()
    actual = score_layers(Echo(), [({"x": x, "attention_mask": mask}, y)], "layer", channel_dim=-1)
    assert_scores(actual["layer"], x.nanmean(1)[1:], y[1:])
    with pytest.raises(TypeError, match="unexpected keyword argument 'extra'"):
        score_layers(Echo(), [({"x": x, "attention_mask": mask, "extra": 1}, y)], "layer")


@pytest.mark.parametrize("per_position", [False, True])
def test_weights_count_rows(per_position):
    (x, y, mask), weights = tokens(), torch.randint(3, (24,)).double()
    y = torch.randint(3, (24, 7)) if per_position else y
    repeats = [part.repeat_interleave(weights.long(), 0) for part in (x, y, mask)]
    inputs, scorer = (
        {"x": x, "attention_mask": mask},
        LayerScorer(model := Echo(), "layer", channel_dim=-1),
    )
    with scorer.batch(y, mask, sample_weight=weights.tolist()):
        model(x)
    as_mapping = inputs | {"labels": y, "sample_weight": weights}
    as_triple = inputs, y, weights[:, None].expand(24, 7) if per_position else weights
    swept = [score_layers(model, [b], "layer", channel_dim=-1) for b in (as_mapping, as_triple)]
    for scores in (scorer.scores(), *swept):
        torch.testing.assert_close(scores["layer"], echoed(*repeats))
    with pytest.raises(ValueError, match=r"a tuple of 3.*floating-point weights"):
        score_layers(model, [(x, y, torch.arange(24))], "layer")
    with pytest.raises(ValueError, match=r"sample_weight has shape \(5,\)"):
        score_layers(model, [as_mapping | {"sample_weight": weights[:5]}], "layer")


def test_classes_are_passed_on():
    x, y = torch.randn(30, 2), torch.arange(30) % 20
    with pytest.raises(ValueError, match="continuous"):
        echoed(x, y)
    oracle.assert_exact("fisher_score", echoed(x, y, classes=range(20)), x, y)
    with pytest.raises(ValueError, match="label 19, which is not in classes"):
        echoed(x, y, classes=range(19))


@pytest.mark.parametrize(
    "item", [lambda x: x, lambda x: [x], lambda x: (x, None), lambda x: {"x": x}]
)
def test_a_score_that_needs_no_labels(item):
    x = torch.randn(12, 3, 4).relu()
    options = {"score_func": xfscore.text.document_frequency, "pool": "max", "channel_dim": -1}
    actual = score_layers(Echo(), map(item, x.split(4)), "layer", **options)["layer"]
    assert actual.tolist() == (x > 0).any(1).sum(0).tolist()


def test_passes_after_the_first_end_with_the_last_layer():
    model, (_, y, batches), reached = cnn(), images(), []
    with model.relu.register_forward_pre_hook(lambda *call: reached.append(True)):
        scores = score_layers(model, batches, ["norm", "conv"])
    assert len(reached) == 1
    assert_scores(scores["norm"], output_of(model, "norm", batches).mean((2, 3)), y)


def test_a_scorer_can_be_reset_and_resumed(tmp_path):
    model, (x, y, batches) = cnn().eval(), images()

    def fed(scorer, batches):
        for inputs, labels in batches:
            with scorer.batch(labels):
                model(inputs)
        return scorer

    first, second = (LayerScorer(model, ["head", "conv"]) for _ in range(2))
    fed(second, batches).load_state_dict(first.state_dict())
    with pytest.raises(ValueError, match="No layer has been recorded"):
        second.scores()
    state = fed(fed(first, batches).reset(), batches[:2]).state_dict()
    fed(first, batches[2:])
    torch.save(state, tmp_path / "checkpoint")
    fed(second, batches).load_state_dict(torch.load(tmp_path / "checkpoint", weights_only=True))
    assert list(second.scores()) == ["conv", "head"]
    assert_scores(second.scores()["head"], model(x[:16]), y[:16])
    assert_scores(fed(second, batches[2:]).scores()["head"], model(x), y)

    damaged = state | {"recorded": state["recorded"] | {"head": {}}}
    for refused, message in [
        (damaged, "Layer 'head'"),
        (fed(LayerScorer(model, "conv"), batches).state_dict(), "same layers"),
        (
            fed(LayerScorer(model, ["head", "conv"], ignore_index=2), batches).state_dict(),
            "ignore_index",
        ),
        (state | {"format": 2}, "format 2"),
        (model.state_dict(), "has the keys"),
    ]:
        with pytest.raises(ValueError, match=message):
            first.load_state_dict(refused)
    torch.testing.assert_close(first.scores(), second.scores())


@pytest.mark.parametrize(("score", "expected"), [("fisher_score", 6), ("auc", 1)])
def test_a_checkpoint_of_format_1_resumes(score, expected):
    """It holds the rows 1, 2 and 5, with the labels 0, 0 and 1."""
    path = Path(__file__).parents[1] / "stats" / "format-1" / "layer_scorers.pt"
    scorer = LayerScorer(model := Echo(), "layer", score_func=getattr(xfscore, score))
    scorer.load_state_dict(torch.load(path, weights_only=True)[score])
    with scorer.batch([0, 1, 1]):
        model(torch.tensor([[3.0], [6], [7]]))
    assert scorer.scores()["layer"].item() == pytest.approx(expected)
    if score == "auc":
        assert scorer.state_dict()["recorded"]["layer"]["y"] == [0, 0, 1, 0, 1, 1]


def test_a_score_is_not_taken_for_a_group():
    with pytest.raises(TypeError, match=r"group is 'f_classif'.*scorer\.stats"):
        LayerScorer(cnn(), "conv").scores(xfscore.f_classif)


def test_a_batch_that_only_an_early_layer_refuses_is_in_no_layer():
    model, x, y = nn.Sequential(nn.Identity(), nn.ReLU()), torch.randn(8, 2), torch.arange(8) % 2
    scorer = LayerScorer(model, "*")
    with scorer.batch(y):
        model(x)
    with pytest.raises(ValueError, match="Layer '0'"), scorer.batch(y):
        model(x - torch.inf)
    assert_scores(scorer.scores()["1"], x.relu(), y)


def test_a_label_per_token():
    (x, _, mask), y = tokens(), torch.randint(3, (24, 7))
    y[:, 2] = -100
    kept = mask & (y >= 0)
    assert_scores(echoed(x, y, mask, pool="first"), x[kept], y[kept], 1e-9)


def test_a_label_per_pixel():
    model, (x, _, _), y = cnn(), images(), torch.randint(3, (30, 4, 4))
    X = output_of(model, "norm", [(x, y)]).permute(0, 2, 3, 1).reshape(-1, 4)
    assert_scores(score_layers(model, [(x, y)], "norm")["norm"], X, y.flatten(), 1e-9)


def test_a_linear_layer_has_its_channels_last():
    model, x, y = nn.Linear(2, 5), torch.randn(12, 5, 2), torch.arange(12) % 2
    assert_scores(score_layers(model, [{"input": x, "label": y}], "")[""], model(x).mean(1), y)


@pytest.mark.parametrize("wrap", [lambda x: (x, None), lambda x: [x], lambda x: {"h": x, "a": 0}])
def test_a_container_gives_its_first_element(wrap):
    x, y = torch.randn(12, 2), torch.arange(12) % 2
    assert_scores(score_layers(Echo(wrap), [(x, y)], "layer")["layer"], x, y)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_the_nested_tensors_of_torch_s_encoder():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, 0, batch_first=True), 1)
    x, y = torch.randn(12, 6, 4), torch.randint(2, (12, 6))
    mask = torch.arange(6) < torch.randint(1, 5, (12, 1))
    expected = model(x, src_key_padding_mask=~mask)
    means = torch.stack([s[m].mean(0) for s, m in zip(expected, mask, strict=True)])
    for labels, given, rows in [
        (y, None, (expected[mask], y[mask])),
        (y[:, 0], mask, (means, y[:, 0])),
    ]:
        scorer = LayerScorer(model.eval(), "layers.0", channel_dim=-1)
        with torch.no_grad(), scorer.batch(labels, given):
            model(x, src_key_padding_mask=~mask)
        assert_scores(scorer.scores()["layers.0"], *rows, 1e-3)


def test_globs_and_calls():
    model, batches = resnet18(), [(torch.randn(6, 3, 8, 8), torch.arange(6) % 2)]
    layers = ["layer[12].*.relu:1", "layer1.0.relu:0", "*.*.downsample.0", "layer1.0.relu:1"]
    scores = score_layers(model, batches, layers, channel_dim={"layer*.*.relu": 1})
    assert list(scores) == [
        *("layer1.0.relu:0", "layer1.0.relu:1", "layer1.1.relu:1", "layer2.0.downsample.0"),
        *("layer2.0.relu:1", "layer2.1.relu:1", "layer3.0.downsample.0", "layer4.0.downsample.0"),
    ]
    for call, X in enumerate(collect(model, "layer1.0.relu", lambda: model(batches[0][0]))):
        assert_scores(scores[f"layer1.0.relu:{call}"], X.mean((2, 3)), batches[0][1])
    with pytest.raises(ValueError, match=r"more than once.*'layer1\.0\.relu:0'"):
        score_layers(model, batches, "layer1.0.relu", channel_dim=1)


def test_a_name_overrides_a_glob_in_channel_dim():
    model, (_, y, batches) = cnn(), images()
    scores = score_layers(model, batches, ["conv", "relu"], channel_dim={"conv": 3, "*": 1})
    assert_scores(scores["conv"], output_of(model, "conv", batches).mean((1, 2)), y)
    assert_scores(scores["relu"], output_of(model, "relu", batches).mean((2, 3)), y)


@pytest.mark.parametrize("fails", [False, True])
def test_the_model_is_left_as_it_was(fails):
    model, (x, _, batches), modes = cnn(), images(), []
    model.conv.eval()
    before = copy.deepcopy(model)
    watch = lambda module, _: modes.append(module.training or torch.is_grad_enabled())  # noqa: E731
    with model.conv.register_forward_pre_hook(watch):
        if fails:
            with pytest.raises(ValueError, match=r"Layer 'conv': X has NaN"):
                score_layers(model, [*batches, (x[:2] * torch.nan, [0, 1])], "conv")
        else:
            score_layers(model, batches, "conv")
    assert modes == [False] * (5 if fails else 4)
    assert torch.is_grad_enabled()
    assert [m.training for m in model.modules()] == [m.training for m in before.modules()]
    # A hook that was left behind could not be pickled.
    torch.testing.assert_close(pickle.loads(pickle.dumps(model)).state_dict(), before.state_dict())


def test_no_activation_outlives_its_batch():
    model, seen = Echo(lambda x: x + 1), []
    model.layer.register_forward_hook(
        lambda *call: seen.append(weakref.ref(call[2].untyped_storage()))
    )

    def batches():
        for _ in range(3):
            yield torch.randn(8, 4, 2), torch.arange(32).view(8, 4) % 2
            assert seen[-1]() is None

    score_layers(model, batches(), "layer", channel_dim=-1)
    assert len(seen) == 3


@pytest.mark.slow
@pytest.mark.parametrize("how", ["wrapper", "in place", "part", "data parallel"])
def test_wrapped_models(how):
    model, (_, y, batches), compiled_runs = cnn(), images(), []

    def backend(graph, inputs):
        return lambda *inputs: compiled_runs.append(1) or graph(*inputs)

    X = output_of(model, "conv", batches).mean((2, 3))
    torch.compiler.reset()
    wrapped = Echo()
    wrapped.layer = model
    if how == "in place":
        wrapped.compile(backend=backend)
    elif how == "part":
        wrapped.layer = torch.compile(model, backend=backend)
    else:
        wrapped = torch.compile(wrapped, backend=backend)
        wrapped = nn.DataParallel(wrapped) if how == "data parallel" else wrapped
    run = wrapped.module if how == "data parallel" else wrapped
    scorer = LayerScorer(wrapped.cpu().eval(), "layer.conv")
    with torch.no_grad():
        run(batches[0][0])
        for x, labels in batches:
            with scorer.batch(labels):
                run(x)
        assert_scores(scorer.scores()["layer.conv"], X, y)
        assert_scores(score_layers(wrapped, batches, "layer.conv")["layer.conv"], X, y)
        run(batches[0][0])
    assert len(compiled_runs) == 2


@pytest.mark.slow
def test_overlapping_threads_leave_compiling_on():
    compiled = torch.compile(lambda x: x + torch.compiler.is_compiling(), backend="eager")
    entered, left = threading.Event(), threading.Event()

    def other():
        with LayerScorer(Echo(), "layer").batch([0]):
            entered.set()
            left.wait(30)

    thread = threading.Thread(target=other)
    with LayerScorer(Echo(), "layer").batch([0]):
        thread.start()
        assert entered.wait(30)
    during = compiled(torch.zeros(1))
    left.set()
    thread.join()
    assert (during, compiled(torch.zeros(1))) == (0, 1)


def test_the_scorer_records_only_inside_a_batch_of_a_training_loop():
    model, (x, y, batches) = cnn(), images()
    scorer = LayerScorer(model, "conv")
    with pytest.raises(ValueError, match="No layer has been recorded"):
        scorer.scores()
    for inputs, labels in batches:
        model(inputs + 1)
        with scorer.batch(labels):
            nn.functional.cross_entropy(model(inputs), labels).backward()
            with pytest.raises(RuntimeError, match="already"), scorer.batch(labels):
                model(inputs)
    assert model.training
    assert model.conv.weight.grad.any()
    assert scorer.stats["conv"].count.tolist() == [[10] * 4] * 3
    assert_scores(scorer.scores()["conv"], model.conv(x).mean((2, 3)), y)


def test_inputs_move_to_the_model_s_device():
    model, devices = Echo(lambda x: devices.append(x[0]["a"].device.type) or x[1]), []
    model.register_buffer("where", torch.empty(0, device="meta"))
    with pytest.raises(TypeError, match="Layer 'layer': the output gives a str"):
        score_layers(model, [([{"a": torch.ones(2)}, "text"], [0, 1])], "layer")
    assert devices == ["meta"]


@pytest.mark.parametrize("kind", [OrderedDict, UserDict, lambda a: namedtuple("Pair", "a")(a)])
def test_other_containers_move_without_changing_the_caller_s(kind):
    x, seen = kind(a=torch.ones(2)), []
    model = Echo(seen.append)
    model.register_buffer("where", torch.empty(0, device="meta"))
    with pytest.raises(TypeError, match="the output gives a NoneType"):
        score_layers(model, [(x, [0, 1])], "layer")
    key = 0 if isinstance(x, tuple) else "a"
    assert (type(seen[0]), seen[0][key].device.type, x[key].device.type) == (type(x), "meta", "cpu")


def test_a_mapping_that_is_the_model_s_one_argument():
    x, y, mask = tokens()
    batch = ({"tokens": x.nan_to_num(0), "attention_mask": mask}, y)
    actual = score_layers(Echo(lambda x: x["tokens"]), [batch], "layer", channel_dim=-1)["layer"]
    assert_scores(actual, x.nanmean(1)[1:], y[1:])


def test_the_default_warns_where_it_drops_a_continuous_target():
    x, y = torch.randn(12, 2), torch.linspace(-100, 10, 12)
    scored = partial(echoed, x, y, score_func=xfscore.r_regression)
    with pytest.warns(UserWarning, match="ignore_index=None"):
        dropped = scored()
    for actual in (
        dropped,
        scored(ignore_index=-100),
        scored(mask=y > -100),
        scored(score_func=partial(xfscore.r_regression, ignore_index=-100)),
    ):
        oracle.assert_exact("r_regression", actual, x[1:], y[1:])
    oracle.assert_exact("r_regression", scored(ignore_index=None), x, y)


@pytest.mark.parametrize("fault", [MemoryError, ValueError])
def test_a_failed_batch_can_be_tried_again(fault):
    model, (x, y, batches) = cnn().eval(), images()
    scorer = LayerScorer(model, ["norm", "head"])

    def spoil(module, inputs, output):
        if fault is MemoryError:
            raise fault
        return output * torch.nan

    for inputs, labels in batches:
        with pytest.raises(fault), model.flat.register_forward_hook(spoil), scorer.batch(labels):
            model(inputs)
        with scorer.batch(labels):
            model(inputs)
    assert list(scorer.scores()) == ["norm", "head"]
    assert_scores(scorer.scores()["norm"], model[:2](x).mean((2, 3)), y)
    assert_scores(scorer.scores()["head"], model(x), y)


def test_rows_are_safe_from_an_in_place_relu():
    model, (x, _, _), y = cnn().eval(), images(), torch.randint(3, (30, 4, 4))
    scorer = LayerScorer(model, "norm")
    with scorer.batch(y):
        model(x)
    X = model[:2](x).permute(0, 2, 3, 1).reshape(-1, 4)
    assert_scores(scorer.scores()["norm"], X, y.flatten(), 1e-9)


@pytest.mark.parametrize("progress", [True, False, None])
def test_progress(capsys, progress):
    score_layers(cnn(), images()[2], "conv", progress=progress)
    assert ("4/4" in capsys.readouterr().err) == bool(progress)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"model": len}, TypeError, "model is a builtin"),
        ({"layers": "conv1"}, ValueError, "'conv1', which matches no module.*'conv'"),
        ({"layers": "*.*"}, ValueError, "matches no module"),
        ({"layers": []}, ValueError, "layers is empty"),
        ({"layers": [nn.ReLU()]}, ValueError, "holds a ReLU that is no part"),
        ({"layers": nn.Tanh}, ValueError, "type Tanh, but the model has no"),
        ({"layers": [3]}, TypeError, "given as 3"),
        ({"group": xfscore.chi2}, TypeError, "group is 'chi2'.*score_func"),
        ({"score_func": xfscore.r_regression, "classes": [0, 1]}, TypeError, "continuous y"),
        ({"batches": [(torch.ones(2), None)]}, ValueError, "fisher_score needs labels"),
        ({"layers": "conv:1"}, ValueError, r"\['conv:1'\] were never called"),
        (
            {"layers": "relu"},
            ValueError,
            r"'relu': a ReLU gave shape \(8, 4, 4, 4\).*channel_dim=1",
        ),
        ({"channel_dim": 0}, ValueError, "channel_dim=0 does not fit"),
        ({"channel_dim": -4}, ValueError, "channel_dim=-4 does not fit"),
        ({"channel_dim": "1"}, TypeError, "channel_dim has '1'"),
        ({"channel_dim": {"relu": 1}}, ValueError, "key 'relu'"),
        ({"pool": "avg"}, ValueError, "pool='avg'"),
        ({"pool": lambda output, mask: output[0]}, ValueError, r"pool gave shape \(4, 4, 4\)"),
        ({"score_func": len}, TypeError, "score_func"),
        ({"score_func": partial(xfscore.fscore, signed=True)}, ValueError, "per_class=True"),
        ({"score_func": partial(xfscore.fscore, perclass=True)}, TypeError, "perclass"),
        ({"batches": []}, ValueError, "batches is empty"),
        ({"batches": [(1, 2, 3)]}, ValueError, "a tuple of 3"),
        ({"batches": [torch.ones(2, 3)]}, ValueError, "is a Tensor"),
        ({"batches": [{"x": 1, "y": 2}]}, ValueError, r"keys \['x', 'y'\]"),
    ],
)
def test_bad_arguments_are_refused_by_the_first_batch(options, error, message):
    def batches():
        yield images()[2][0]
        pytest.fail("the sweep went on")

    with pytest.raises(error, match=message):
        score_layers(**{"model": cnn(), "batches": batches(), "layers": "conv"} | options)


@pytest.mark.parametrize(
    ("x", "y", "mask", "message"),
    [
        ((4, 3, 2), (5,), None, r"y has shape \(5,\), but the output has shape \(4, 3, 2\)"),
        ((4, 3, 2), (4, 2), None, r"with shape \(4, 3\)"),
        ((4, 2), (4, 2), None, r"y has shape \(4, 2\).*multi-hot, pass per_target=True"),
        ((4, 3, 2), (4, 5), None, "multi-hot, pass per_target=True"),
        ((4, 3, 2), (4, 3, 5), None, "multi-hot, pass per_target=True"),
        ((4, 3, 5, 2), (4, 1, 3, 5), None, r"pass y\[:, 0\]"),
        ((4, 3, 5, 6), (4, 5, 6), None, "channels are on axis 1, pass channel_dim=1"),
        ((4, 3, 2), (4, 3), torch.ones(4, 2), r"mask has shape \(4, 2\)"),
        ((4, 3, 2), (4,), torch.tensor([0, 0, -10000]).expand(4, 3), "additive"),
        ((4,), (4,), None, "without an axis of channels"),
        ((4, 2), (), None, "a label for each sample"),
        ((4, 3, 2), (4,), torch.ones(4, 2), r"mask has shape \(4, 2\)"),
        ((4, 3, 2), (4,), torch.ones(3, 4), "y has 4 samples"),
        ((4, 3, 2), (4,), torch.full((4, 3), -torch.inf), "additive"),
    ],
)
def test_shapes_that_do_not_pair(x, y, mask, message):
    with pytest.raises(ValueError, match=message):
        echoed(torch.ones(x), torch.ones(y), mask)


@pytest.mark.parametrize(
    "workload", [w for w in WORKLOADS if "backward" in w.name], ids=lambda w: w.name
)
def test_the_benchmark_s_peer_computes_the_same_gradient(workload):
    ours, theirs = workload.build(Setting(tiny=True)).values()
    torch.testing.assert_close(ours(), theirs(), rtol=1e-3, atol=1e-6)
