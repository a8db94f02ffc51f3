"""What must hold for any input, on seeded random ones."""

from typing import NamedTuple

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import xfscore
from tests import oracle
from tests.samples import QUICK_BACKENDS

pytestmark = pytest.mark.filterwarnings("ignore:.* one vote")

BY_CLASS = [*oracle.CLASS_SCORES, "chi2"]
# F of a nearly perfect fit has no bound on its error: the promise is made for r.
SCORES = [name for name in oracle.SCORES if name != "f_regression"]
ANY_ENGINE = st.sampled_from(["portable", "numba"])


class Problem(NamedTuple):
    name: str
    X: np.ndarray
    y: np.ndarray
    options: dict

    def score(self, backend):
        return backend.score(oracle.function(self.name), self.X, self.y, **self.options)

    def assert_same(self, result, tolerance=1e-9):
        oracle.assert_exact(self.name, result, self.X, self.y, tolerance, **self.options)


@st.composite
def problems(draw, names=SCORES, weighted=False, gaps=False):
    """Sixteenths, which shift and scale without rounding; classes 0 and 1 have two rows or more."""
    name, d = draw(st.sampled_from(names)), draw(st.integers(1, 4))
    y = np.array(
        draw(st.permutations([0, 0, 1, 1, *draw(st.lists(st.integers(0, 4), max_size=16))]))
    )
    low = 0 if name in oracle.COUNT_SCORES else -999
    values = st.just(0) | st.integers(low, 999).map(lambda value: value / 16)
    X = draw(
        arrays(
            float,
            (len(y), d),
            elements=values | st.just(np.nan) if gaps else values,
            fill=st.nothing(),
        )
    )
    options = {"nan_policy": "omit"} if gaps else {}
    if weighted:
        options["sample_weight"] = draw(arrays(int, len(y), elements=st.integers(0, 4))) + (y < 2)
    if name in BY_CLASS and draw(st.booleans()):
        options |= {"per_class": True, "signed": draw(st.booleans())}
    if name in ("mutual_information", "chi_square", "correlation_coefficient"):
        options["reduce"] = draw(st.sampled_from(["max", "sum", "weighted", None]))
    if name == "r_regression":
        options["center"] = draw(st.booleans())
    return Problem(name, X, y, options)


def any_problem(names=SCORES):
    return st.tuples(st.booleans(), st.booleans()).flatmap(lambda flags: problems(names, *flags))


@given(any_problem())
def test_every_engine_gives_the_exact_score(backend, problem):
    problem.assert_same(problem.score(backend), backend.tolerance)


@QUICK_BACKENDS
@given(problems(), st.randoms(use_true_random=False))
def test_row_order_changes_nothing(backend, problem, random):
    order = random.sample(range(len(problem.y)), len(problem.y))
    problem.assert_same(problem._replace(X=problem.X[order], y=problem.y[order]).score(backend))


@QUICK_BACKENDS
@given(
    problems(SCORES[:-1]),
    st.lists(st.integers(-99, 2**63 - 1), min_size=5, max_size=5, unique=True),
)
def test_relabelling_only_reorders_the_classes(backend, problem, labels):
    labels = np.array(labels)
    result = problem._replace(y=labels[problem.y]).score(backend)
    result = result[0] if isinstance(result, tuple) else result
    ranks = labels[np.unique(problem.y)].argsort().argsort()
    problem.assert_same(result[ranks] if result.ndim == 2 else result)


@QUICK_BACKENDS
@given(
    problems([*oracle.CLASS_SCORES, "r_regression"]),
    st.integers(-(10**9), 10**9),
    st.integers(1, 99),
    st.integers(-400, 400),
)
def test_shift_and_scale_change_nothing(backend, problem, shift, factor, exponent):
    problem.options.pop("center", None)
    moved = (problem.X + shift) * factor * 2.0**exponent
    problem.assert_same(problem._replace(X=moved).score(backend))


@QUICK_BACKENDS
@given(problems(weighted=True))
def test_weights_equal_repeated_rows(backend, problem):
    options = dict(problem.options)
    weights = options.pop("sample_weight")
    repeated = Problem(
        problem.name, problem.X.repeat(weights, 0), problem.y.repeat(weights), options
    )
    repeated.assert_same(problem.score(backend))


@QUICK_BACKENDS
@given(problems(), st.lists(st.tuples(st.integers(0, 4), st.floats()), max_size=5))
def test_ignored_rows_equal_absent_rows(backend, problem, padding):
    name, X, y, options = problem
    for row, value in padding:
        X, y = np.insert(X, row, value, axis=0), np.insert(y, row, -100)
    problem.assert_same(Problem(name, X, y, options | {"ignore_index": -100}).score(backend))


@pytest.mark.slow
@QUICK_BACKENDS
@given(problems(oracle.SCORES, gaps=True))
def test_omitting_equals_dropping_the_rows(backend, problem):
    name, X, y, options = problem
    # Without the classes' own rows, since a class that is dropped would have none.
    options = {key: value for key, value in options.items() if key in ("center", "nan_policy")}
    for label in (0, 1):
        rows = np.flatnonzero(y == label)[:2]
        X[rows] = np.nan_to_num(X[rows])
    result = np.array(Problem(name, X, y, options).score(backend))
    del options["nan_policy"]
    for position, column in enumerate(X.T):
        kept = ~np.isnan(column)
        dropped = np.array(Problem(name, column[kept], y[kept], options).score(backend))
        np.testing.assert_allclose(result[..., position], dropped[..., 0], rtol=1e-9, atol=1e-11)


@QUICK_BACKENDS
@given(problems(BY_CLASS))
def test_per_class_equals_a_call_for_each_class(backend, problem):
    name, X, y, _ = problem
    result = np.array(Problem(name, X, y, {"per_class": True}).score(backend))
    calls = [Problem(name, X, y == label, {}).score(backend) for label in np.unique(y)]
    np.testing.assert_allclose(result, np.stack(calls, axis=-2), rtol=1e-9, atol=1e-11)


@pytest.mark.slow
@pytest.mark.parametrize("name", SCORES)
@given(st.data(), st.sampled_from(["csr", "csc", "coo", "bsr", "dok", "lil"]), ANY_ENGINE)
def test_sparse_equals_dense(name, data, form, engine):
    problem = data.draw(any_problem([name]))
    X = sp.coo_array(problem.X).asformat(form)
    problem.assert_same(oracle.function(name)(X, problem.y, engine=engine, **problem.options))


@given(any_problem(["r_regression"]), ANY_ENGINE)
def test_f_regression_follows_from_r(problem, engine):
    _, X, y, options = problem
    r = xfscore.r_regression(X, y, engine=engine, **options)
    statistic = xfscore.f_regression(X, y, engine=engine, **options).statistic
    spare = options.get("sample_weight", np.ones(len(y))) @ ~np.isnan(X) - 1 - options["center"]
    explained = statistic / (statistic + np.maximum(spare, 1))
    np.testing.assert_allclose(explained, r * r * (spare > 0), rtol=1e-9)
