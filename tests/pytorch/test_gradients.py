import gc
import weakref
from functools import partial

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import xfscore
from benchmarks.harness import peak_bytes
from tests import oracle
from tests.backends import engines_used, on
from tests.pytorch.reference import by_definition
from tests.samples import interpreted

# Triton's interpreter is too slow for these sizes, and has no part in the backward pass.
on_torch = on(lambda b: b.library == "torch" and not interpreted(b))

FORMS = {
    "fscore": ("fscore", {}),
    "fisher": ("fisher_score", {}),
    "fscore-per-class": ("fscore", {"per_class": True}),
    "fisher-signed": ("fisher_score", {"per_class": True, "signed": True}),
    "r": ("r_regression", {}),
    "cosine": ("r_regression", {"center": False}),
}
forms = pytest.mark.parametrize(("name", "options"), FORMS.values(), ids=FORMS)
ALL_FORMS = FORMS | {
    "difference": ("mean_difference", {"per_class": True}),
    "d": ("cohens_d", {"per_class": True, "reference": 1}),
}
scores = pytest.mark.parametrize("name", ["fscore", "fisher_score", "r_regression"])


def data(n, *features, device="cpu"):
    generator = torch.Generator().manual_seed(0)
    y = torch.randperm(n, generator=generator) % 3
    X = torch.randn(n, *features, generator=generator, dtype=torch.float64)
    return (X + y.view(-1, *[1] * len(features)) / 2).to(device), y.to(device)


def gradient(function, X, *arguments, **options):
    """The gradient of a fixed, uneven sum of the scores."""
    X = X.detach().requires_grad_()
    values = function(X, *arguments, **options).flatten()
    return torch.autograd.grad(values, X, (1 + torch.arange(len(values)).to(values) % 7).sqrt())[0]


def assert_near(actual, expected, tolerance):
    """Close, measured against the largest entry of each feature."""
    scale = expected.abs().amax(0)
    torch.testing.assert_close(actual.double() / scale, expected / scale, rtol=0, atol=tolerance)


@on_torch
@pytest.mark.parametrize(("name", "options"), ALL_FORMS.values(), ids=ALL_FORMS)
def test_gradcheck(backend, name, options):
    X, y = data(9, 2, device=backend.device)
    score = partial(getattr(xfscore, name), y=y, engine=backend.engine, **options)
    with engines_used() as used:
        result = score(X.requires_grad_())
        assert gradcheck(score, X, fast_mode=True)
    assert set(used) == {backend.engine}
    oracle.assert_exact(name, backend.result(result), X.detach().cpu(), y.cpu(), **options)


@pytest.mark.slow
@on_torch
@pytest.mark.parametrize(
    ("name", "options"), [FORMS[key] for key in ("fscore", "fisher-signed", "r")]
)
def test_weights_ignored_rows_and_omitted_entries(backend, name, options):
    X, y = data(14, 3, device=backend.device)
    weights = torch.linspace(1, 3, 14)
    X[0], y[0], X[1], weights[1] = torch.nan, -100, torch.inf, 0
    X[2, 0], X[y == 1, 2] = torch.nan, torch.nan
    options = options | {"sample_weight": weights, "ignore_index": -100, "nan_policy": "omit"}
    score = partial(getattr(xfscore, name), y=y, engine=backend.engine, **options)
    assert gradcheck(score, X.requires_grad_(), fast_mode=True)
    assert gradgradcheck(score, X, fast_mode=True)
    assert (gradient(score, X) == 0).equal(~X.isfinite())


@pytest.mark.parametrize(("name", "options"), ALL_FORMS.values(), ids=ALL_FORMS)
def test_second_derivatives(name, options):
    X, y = data(9, 2)
    score = partial(getattr(xfscore, name), y=y, **options)
    assert gradcheck(score, X.requires_grad_())
    assert gradgradcheck(score, X, fast_mode=True)


@on_torch
@scores
def test_many_targets(backend, name):
    X, y = data(12, 2, device=backend.device)
    Y = torch.stack([y, y.roll(1) % 2], 1)
    actual = gradient(getattr(xfscore, name), X, Y, per_target=True, engine=backend.engine)
    expected = gradient(lambda X: torch.stack([by_definition(name)(X, y) for y in Y.T]), X)
    assert_near(actual, expected, 1e-10)


@pytest.mark.slow
@on_torch
@scores
@pytest.mark.parametrize(
    ("n", "dtype", "scale", "offset", "tolerance"),
    [
        (60, torch.float64, 1, 1e9, 1e-9),
        (60, torch.float64, 1e-140, 0, 1e-9),
        (60, torch.float64, 1e140, 0, 1e-9),
        (60, torch.float32, 1e-25, 1e-20, 1e-6),
        # With 300 rows, the gradient of a narrower X is computed in float32.
        (300, torch.float32, 1, 1e5, 1e-6),
        (300, torch.float32, 1e-25, 0, 1e-6),
        (300, torch.float32, 1e25, 0, 1e-6),
        (300, torch.float16, 1e-2, 1, 2e-3),
        (300, torch.bfloat16, 1, 10, 1e-2),
    ],
)
def test_dtypes_offsets_and_scales(backend, name, n, dtype, scale, offset, tolerance):
    X, y = data(n, 64, device=backend.device)
    X = (X * scale + offset).to(dtype)
    with torch.autocast(backend.device):
        actual = gradient(getattr(xfscore, name), X, y, engine=backend.engine)
    assert actual.dtype == dtype
    expected = gradient(by_definition(name), (X.double() - offset) / scale, y) / scale
    assert_near(actual, expected, tolerance)


@pytest.mark.slow
@on_torch
@scores
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_many_blocks_with_everything_left_out(backend, monkeypatch, name, dtype):
    for setting in ("_FEW_ENTRIES", "_HOST_BLOCK", "_DEVICE_BLOCK"):
        monkeypatch.setattr(f"xfscore._reductions.gradients.{setting}", 400)
    X, y = data(250, 4, device=backend.device)
    X, weights = X.to(dtype), torch.arange(250, device=backend.device) % 4
    y[::7], X[::7], X[::4], X[1::5, 3] = -100, torch.nan, torch.inf, torch.nan
    options = {"sample_weight": weights, "ignore_index": -100, "nan_policy": "omit"}
    actual = gradient(getattr(xfscore, name), X, y, engine=backend.engine, **options)

    def repeated(X):
        counts = [weights * (y >= 0) * ~column.isnan() for column in X.T]
        rows = [torch.repeat_interleave(count) for count in counts]
        return torch.cat([by_definition(name)(X[r, j, None], y[r]) for j, r in enumerate(rows)])

    assert_near(actual, gradient(repeated, X.double()), 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("scale", "offset"), [(1, 2.0**40), (1e-100, 0), (1e100, 0)])
def test_targets_beyond_float32(scale, offset):
    X, y = data(3000, 64)
    actual = gradient(xfscore.r_regression, X.float(), y.double() * scale + offset)
    assert_near(actual, gradient(by_definition("r_regression"), X.float().double(), y), 1e-6)


@scores
@pytest.mark.parametrize("n", [24, 12000])
@pytest.mark.parametrize("layout", ["tokens", "strided tokens", "channels last", "by column"])
def test_axes_and_layouts(name, n, layout):
    X, y = data(n, 24)
    laid_out, labels = {
        "tokens": (X.view(4, -1, 24), y.view(4, -1)),
        "strided tokens": (X.view(2, -1, 24).mT.contiguous().mT, y.view(2, -1)),
        "channels last": (X.view(n, 4, 3, 2).contiguous(memory_format=torch.channels_last), y),
        "by column": (X.T.contiguous().T, y[:, None]),
    }[layout]
    actual = gradient(getattr(xfscore, name), laid_out, labels)
    assert_near(actual.reshape(n, 24), gradient(by_definition(name), X, y), 1e-10)


@scores
def test_one_feature_as_a_vector(name):
    X, y = data(12, 1)
    actual = gradient(getattr(xfscore, name), X[:, 0], y.tolist())
    assert_near(actual[:, None], gradient(by_definition(name), X, y), 1e-10)


@on_torch
@forms
@pytest.mark.parametrize("n", [12, 6000])
def test_degenerate_features_get_zero(backend, name, options, n):
    X, y = data(n, 3, device=backend.device)
    X, y = X.float(), y % 2
    X[:, 0] = 0 if "center" in options else 0.3
    X[:, 1] = 0 if name == "r_regression" else 0.1 + 0.6 * y
    actual = gradient(getattr(xfscore, name), X, y, engine=backend.engine, **options)
    assert (actual[:, :2] == 0).all()
    assert (actual[:, 2].abs() > 0).all()


@scores
@pytest.mark.parametrize("n", [12, 6000])
def test_a_propagated_nan_stays_in_its_feature(name, n):
    X, y = data(n, 3)
    expected = gradient(by_definition(name), X, y)
    X[0, 0] = torch.nan
    actual = gradient(getattr(xfscore, name), X.float(), y, nan_policy="propagate")
    assert actual[0, 0].isnan()
    assert_near(actual[:, 1:], expected[:, 1:], 1e-5)


@scores
@pytest.mark.filterwarnings("ignore:Sparse (CS. tensor support|invariant checks)")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc], ids=str)
def test_sparse_input_gets_a_gradient_at_its_entries(name, layout):
    X, y = data(30, 4)
    X, y[0] = X.relu(), -100
    options = {"sample_weight": 1 + torch.arange(30) % 2, "ignore_index": -100}
    actual = gradient(getattr(xfscore, name), X.to_sparse(layout=layout), y, **options)
    assert actual.layout != torch.strided
    rows = torch.repeat_interleave(options["sample_weight"])[1:]
    expected = gradient(lambda X: by_definition(name)(X[rows], y[rows]), X)
    assert_near(actual.to_dense(), expected * (X != 0), 1e-10)


def test_what_is_detached():
    X, y = data(12, 2)
    X = X.abs().requires_grad_()
    for name in set(oracle.SCORES) - {"fscore", "fisher_score", "r_regression"}:
        result = oracle.function(name)(X, y)
        assert not any(t.requires_grad for t in (result if isinstance(result, tuple) else [result]))
    assert not xfscore.ClassStats().update(X, y).fscore().requires_grad
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert xfscore.fscore(X, y).equal(xfscore.fscore(X.detach(), y))


@scores
def test_labels_and_weights_may_be_reused_before_the_backward_pass(name):
    X, y = data(12, 2)
    y, weights = y.double() if name == "r_regression" else y, torch.ones(12, dtype=torch.float64)
    expected = torch.autograd.grad(by_definition(name)(X.requires_grad_(), y).sum(), X)[0]
    total = getattr(xfscore, name)(X, y, sample_weight=weights, engine="portable").sum()
    y.zero_(), weights.zero_()
    assert_near(torch.autograd.grad(total, X)[0], expected, 1e-10)


def test_writing_to_x_before_the_backward_pass_raises():
    X, y = data(12, 2)
    hidden = X.requires_grad_() * 2
    total = xfscore.fscore(hidden, y).sum()
    hidden.relu_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        total.backward()


def test_the_graph_is_freed_with_the_result():
    X, y = data(12, 2)
    gc.disable()
    try:
        result, alive = xfscore.fscore(X.requires_grad_(), y), weakref.ref(X)
        del X, result
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.slow
def test_the_backward_pass_needs_little_more_than_the_gradient():
    X, y = torch.randn(4, 256, 16384).mT, torch.arange(65536).view(4, -1) % 3
    gradient(xfscore.fscore, X, y)
    peak = peak_bytes(lambda: gradient(xfscore.fscore, X, y))
    assert np.isnan(peak) or peak < 1.3 * X.nbytes


@pytest.mark.slow
# The compiler itself reads the .grad of the tensors that cross a graph break.
@pytest.mark.filterwarnings("ignore:The .grad attribute of a Tensor")
@scores
def test_in_a_compiled_step(name):
    X, y = data(12, 2)
    step = torch.compile(lambda X: getattr(xfscore, name)(X.tanh(), y), backend="eager")
    assert_near(gradient(step, X), gradient(lambda X: by_definition(name)(X.tanh(), y), X), 1e-10)
