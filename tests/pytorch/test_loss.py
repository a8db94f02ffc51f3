from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.backends import engines_used, on
from tests.pytorch.reference import parts
from xfscore.torch import fscore_loss


def by_definition(X, y, eps=1e-6):
    kept = ((y[:, None] == y).sum(1) > 1) & (y != -100)
    between, within = parts(X[kept], y[kept])
    return ((within + eps) / (between + within + eps)).mean()


def with_gradient(loss, X, y, **options):
    X = X.detach().requires_grad_()
    value = loss(X, y, **options)
    return value.detach(), torch.autograd.grad(value, X)[0]


def normal(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(0))


on_torch = on(lambda backend: backend.library == "torch")
on_device = on(lambda backend: backend.library == "torch" and backend.device != "cpu")
# Without the options that spare the waits, and with them.
each_way = pytest.mark.parametrize(
    "way", [{}, {"classes": range(10), "nan_policy": "propagate"}], ids=["checked", "unchecked"]
)


@on_torch
@each_way
@pytest.mark.parametrize(
    ("labels", "eps"),
    [
        ([0, 1, 2] * 3, 1e-6),
        ([7, 0, 0, 0, 1, 1, 9, 2, 2], 0.5),
        ([-100, -100, 3, 0, 0, 1, 1, 1, -100], 1e-6),
    ],
)
def test_value_and_gradient(backend, way, labels, eps):
    X, y = normal(9, 4).to(backend.device), torch.tensor(labels, device=backend.device)
    X[y == -100] = torch.nan
    loss = partial(fscore_loss, eps=eps, engine=backend.engine, **way)
    with engines_used() as used:
        actual = with_gradient(loss, X, y)
    assert used == [backend.engine]
    torch.testing.assert_close(actual, with_gradient(by_definition, X, y, eps=eps))
    torch.testing.assert_close(loss(X, y), actual[0])


@on_torch
@each_way
def test_weights_count_rows_in_first_and_second_derivatives(backend, way):
    X, y = normal(8, 2), torch.tensor([0, 0, 1, 1, 2, 3, 4, -100])
    weights = torch.tensor([1, 3, 2, 1, 2, 1, 0, 5])
    X[6:], rows = torch.nan, torch.repeat_interleave(weights)

    def derivatives(loss, X, y):
        value = loss(X.requires_grad_(), y)
        (first,) = torch.autograd.grad(value, X, create_graph=True)
        return value, first, torch.autograd.grad(first.square().sum(), X)[0]

    expected = derivatives(lambda X, y: by_definition(X[rows], y[rows]), X, y)
    X, y, weights = (tensor.detach().to(backend.device) for tensor in (X, y, weights))
    loss = partial(fscore_loss, sample_weight=weights, engine=backend.engine, **way)
    torch.testing.assert_close(derivatives(loss, X, y), expected, check_device=False)
    torch.testing.assert_close(with_gradient(loss, X, y), expected[:2], check_device=False)


@on_torch
@each_way
@pytest.mark.parametrize("n", [12, 600])
@pytest.mark.parametrize(
    ("dtype", "scale", "offset", "tolerance"),
    [
        (torch.float64, 1, 1e12, 1e-9),
        (torch.float32, 1, 1e6, 1e-6),
        (torch.float32, 1e25, 0, 1e-6),
        (torch.bfloat16, 1, 50, 1e-2),
    ],
)
def test_offsets_and_scales(backend, way, n, dtype, scale, offset, tolerance):
    y = torch.arange(n) % 3
    X = ((normal(n, 40) + y[:, None]) * scale + offset).to(dtype)
    loss = partial(fscore_loss, engine=backend.engine, **way)
    value, gradient = with_gradient(loss, X.to(backend.device), y.to(backend.device))
    exact, exact_gradient = with_gradient(by_definition, X.double() - offset, y)
    assert value.item() == pytest.approx(exact.item(), rel=min(tolerance, 1e-6))
    assert gradient.dtype == dtype
    error = (gradient.cpu() - exact_gradient).abs().amax(0) / exact_gradient.abs().amax(0)
    assert error.max() < tolerance


def takes_kernels(X, y, **options):
    return "FromSpread" in fscore_loss(X.detach().requires_grad_(), y, **options).grad_fn.name()


@given(
    labels=st.lists(st.sampled_from([-100, 0, 1, 2, 5, 9, 40]), max_size=30),
    d=st.sampled_from([1, 7, 33]),
    layout=st.sampled_from(["rows", "columns", "every other"]),
)
def test_the_kernels_for_a_minibatch_on_the_host(labels, d, layout):
    y = torch.tensor([*labels, 0, 1, 0, 1])
    X = normal(len(y), 2 * d) + y[:, None]
    X[y == -100] = torch.inf
    X = {"rows": X[:, :d].contiguous(), "columns": X.T.contiguous().T, "every other": X[:, ::2]}
    assert takes_kernels(X[layout], y)
    actual = with_gradient(lambda X, y: -3 * fscore_loss(X, y), X[layout], y)
    expected = with_gradient(lambda X, y: -3 * by_definition(X, y), X[layout], y)
    torch.testing.assert_close(actual, expected, rtol=1e-10, atol=1e-13)


@pytest.mark.slow
def test_the_kernels_bear_an_outlier_as_the_first_row_of_a_large_class():
    X, y = normal(16384, 3), (torch.arange(16384) > 16380).long()
    X[0] = torch.tensor([1e3, 1e8, -1e15])
    assert takes_kernels(X, y)
    (value, gradient), exact = (with_gradient(loss, X, y) for loss in (fscore_loss, by_definition))
    torch.testing.assert_close(value, exact[0], rtol=1e-12, atol=0)
    assert ((gradient - exact[1]).abs() < 1e-9 * X.std(0) ** -1).all()


def test_second_derivatives_after_the_kernels_although_y_has_been_reused():
    X, y = normal(2, 5, 3), torch.tensor([[4, 0, -100, 4, 7], [0, 0, 4, -100, 0]])
    assert takes_kernels(X, y)

    def loss(X):
        labels = y.clone()
        value = fscore_loss(X, labels)
        labels.zero_()
        return value

    assert torch.autograd.gradcheck(loss, X.requires_grad_(), fast_mode=True)
    assert torch.autograd.gradgradcheck(loss, X, fast_mode=True)
    (recorded,) = torch.autograd.grad(loss(X), X, create_graph=True)
    torch.testing.assert_close(recorded, with_gradient(fscore_loss, X, y)[1])


@pytest.mark.parametrize("fault", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("row", [0, 1, 4], ids=["first", "later", "alone in its class"])
def test_a_fault_in_any_row_is_refused(row, fault):
    X = normal(5, 3)
    X[row, 2] = fault
    with pytest.raises(ValueError, match="column 2"):
        fscore_loss(X, [0, 0, 1, 1, 2])


@on_device
@pytest.mark.parametrize("classes", [[9, -5, 10**12, 4], range(-5, 1000)])
def test_classes_in_any_order_and_far_more_than_rows(backend, classes):
    X, y = normal(8, 2), torch.tensor([9, -5, 9, 4, -100, -5, 9, -100])
    loss = partial(fscore_loss, classes=classes, nan_policy="propagate", engine=backend.engine)
    actual = with_gradient(loss, X.to(backend.device), y.to(backend.device))
    torch.testing.assert_close(actual, with_gradient(by_definition, X, y), check_device=False)


@on_torch
@pytest.mark.parametrize(
    ("label", "weight", "message"),
    [(7, 1, "7, which is not in classes"), (1, -1, "in row 5"), (1, 0.1, "sums to 1 or less")],
)
def test_what_is_refused_gives_nan_where_nothing_waits(backend, label, weight, message):
    X, y = normal(6, 2).to(backend.device), torch.tensor([0, 0, 2, 2, 1, label])
    weights = torch.tensor([1, 1, 1, 1, 0.9, weight], dtype=torch.float64).to(backend.device)
    loss = partial(fscore_loss, classes=range(3), sample_weight=weights, engine=backend.engine)
    with pytest.raises(ValueError, match=message):
        loss(X, y.to(backend.device))
    if backend.device == "cpu":
        with pytest.raises(ValueError, match=message):
            loss(X, y, nan_policy="propagate")
    else:
        value, gradient = with_gradient(loss, X, y.to(backend.device), nan_policy="propagate")
        assert value.isnan()
        assert gradient.isnan().any()


@on_device
@pytest.mark.parametrize("labels", [[1, 1, 1], [0, 1, 2], [0, 0, 1], [-100] * 3])
def test_fewer_than_two_classes_give_zero_without_a_wait(backend, labels):
    X, y = normal(3, 2).to(backend.device), torch.tensor(labels, device=backend.device)
    options = {"classes": range(3), "nan_policy": "propagate", "engine": backend.engine}
    value, gradient = with_gradient(fscore_loss, X, y, **options)
    assert value == 0
    assert (gradient == 0).all()


@pytest.mark.parametrize(
    "labels", [[], [3], [1, 1, 1], [0, 1, 2], [0, 0, 1], [-100] * 3, [1.0, 2.0]]
)
def test_fewer_than_two_classes_give_an_attached_zero(labels):
    X, y = normal(len(labels), 2, dtype=torch.float16), torch.tensor(labels)
    X[y == -100] = torch.nan
    value, gradient = with_gradient(fscore_loss, X, y)
    torch.testing.assert_close((value, gradient), (torch.tensor(0.0), torch.zeros_like(X)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
@given(
    rows=st.lists(
        st.tuples(
            st.sampled_from([0, 6e-8, 1e-3, 2e-3, 0.3, 65504, -65504]) | st.floats(-1, 1),
            st.sampled_from([0, 1, 2, 3, -100]),
        ),
        min_size=4,
    )
)
def test_finite_on_any_minibatch(dtype, rows):
    x, y = map(torch.tensor, zip(*rows, strict=True))
    X = torch.stack([x, y, y * 1e-3, x * 0], 1).to(dtype)
    value, gradient = with_gradient(fscore_loss, X, y)
    assert value.dtype == torch.float32
    assert 0 <= value <= 1
    assert gradient.isfinite().all()


def test_token_labels_and_strings():
    X, y = normal(2, 6, 3), torch.tensor([[0, 1, 0, 1, -100, -100], [1, 0, 2, 2, 0, -100]])
    torch.testing.assert_close(fscore_loss(X, y), by_definition(X.flatten(0, 1), y.flatten()))
    torch.testing.assert_close(fscore_loss(X[1], list("baccad")), by_definition(X[1], y[1]))


def test_a_stray_class_does_not_warn():
    X, y = normal(102, 2), torch.tensor([0, 1] * 50 + [2, 2])
    torch.testing.assert_close(fscore_loss(X, y), by_definition(X, y))


def test_nan_policies():
    X, y = normal(8, 2), torch.tensor([0, 0, 1, 1, 1, 2, 2, 2])
    X[0, 1] = torch.nan
    with pytest.raises(ValueError, match=r"NaN.* column 1"):
        fscore_loss(X, y)
    value, gradient = with_gradient(fscore_loss, X, y, nan_policy="propagate")
    assert value.isnan()
    assert gradient.isnan().any()

    def without(X, y):
        return (by_definition(X[:, :1], y) + by_definition(X[1:, 1:], y[1:])) / 2

    actual = with_gradient(fscore_loss, X, y, nan_policy="omit")
    torch.testing.assert_close(actual, with_gradient(without, X, y))


def test_under_autocast():
    layer, x, y = torch.nn.Linear(3, 4), normal(12, 3).float(), torch.arange(12) % 3
    with torch.autocast("cpu"):
        hidden = layer(x)
        actual = torch.autograd.grad(fscore_loss(hidden, y), layer.weight, retain_graph=True)
    assert hidden.dtype == torch.bfloat16
    expected = torch.autograd.grad(by_definition(hidden.double(), y), layer.weight)
    torch.testing.assert_close(actual, expected, rtol=1e-2, atol=1e-4)


@pytest.mark.slow
# The compiler itself reads the .grad of the tensors that cross a graph break.
@pytest.mark.filterwarnings("ignore:The .grad attribute of a Tensor")
def test_in_a_compiled_step():
    X, y = normal(12, 3), torch.arange(12) % 3
    step = torch.compile(lambda X, y: fscore_loss(X.tanh(), y), backend="eager")
    expected = with_gradient(lambda X, y: by_definition(X.tanh(), y), X, y)
    torch.testing.assert_close(with_gradient(step, X, y), expected)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((12,), {"nan_policy": "propagate"}),
        pytest.param(
            (3, 4),
            {"nan_policy": "omit", "sample_weight": torch.full((3, 4), 1.5)},
            marks=pytest.mark.slow,
        ),
        pytest.param((12,), {"classes": list(range(200))}, marks=pytest.mark.slow),
    ],
)
def test_with_classes_it_compiles_as_one_graph(shape, options):
    loss = partial(fscore_loss, **{"classes": range(5)} | options)
    torch.compiler.reset()
    step = torch.compile(lambda X, y: loss(X.tanh(), y), backend="aot_eager", fullgraph=True)
    for labels in ([0, 1, 2] * 4, [0, 0, 0, 1, 1, 4, 2, 2, -100, -100, 2, 2], [-100] * 12):
        X, y = normal(*shape, 3), torch.tensor(labels).view(shape)
        expected = with_gradient(lambda X, y: loss(X.tanh(), y), X, y)
        torch.testing.assert_close(with_gradient(step, X, y), expected)
    with pytest.raises(ValueError, match="not in classes"):
        step(X.requires_grad_(), y + 1)


@pytest.mark.slow
def test_a_compiled_step_takes_new_batch_sizes():
    loss = partial(fscore_loss, classes=range(3), nan_policy="propagate")
    torch.compiler.reset()
    step = torch.compile(lambda X, y: loss(X, y), backend="aot_eager", fullgraph=True, dynamic=True)
    for n in (9, 14):
        X, y = normal(n, 4), torch.arange(n) % 3
        torch.testing.assert_close(with_gradient(step, X, y), with_gradient(by_definition, X, y))


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore")  # The compiler's own, as of deprecations and of TF32.
def test_compiled_for_cuda():
    X, y = normal(64, 8), torch.arange(64) % 3
    loss = partial(fscore_loss, classes=range(3), nan_policy="propagate")
    step = torch.compile(lambda X, y: loss(X, y), fullgraph=True)
    actual, expected = with_gradient(step, X.cuda(), y.cuda()), with_gradient(by_definition, X, y)
    torch.testing.assert_close(actual, expected, check_device=False)


def test_refusals():
    X, y = normal(4, 2), [0, 0, 1, 1]
    with pytest.raises(TypeError, match="X is a ndarray"):
        fscore_loss(X.numpy(), y)
    for eps in (0, -1, float("nan")):
        with pytest.raises(ValueError, match=f"eps={eps}"):
            fscore_loss(X, y, eps=eps)
    with pytest.raises(ValueError, match="one-hot"):
        fscore_loss(X, torch.eye(2)[y])
