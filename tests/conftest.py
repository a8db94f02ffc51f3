import gc
import os
from collections import defaultdict
from contextlib import nullcontext
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.backends import DOUBLE, Backend, parameters
from tests.gpu import absent

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=20,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


def _asks_for_gpu(config):
    return config.getoption("markexpr").split()[:1] == ["gpu"]


def pytest_addoption(parser):
    parser.addoption(
        "--every-case",
        action="store_true",
        help="run all combinations of a test's parameters on the slow backends too",
    )


def pytest_configure(config):
    # Triton reads this when it is imported, so a process either interprets or compiles.
    os.environ["TRITON_INTERPRET"] = "0" if _asks_for_gpu(config) else "1"


@pytest.hookimpl(wrapper=True)
def pytest_collection(session):
    with absent.standing_in() if _asks_for_gpu(session.config) else nullcontext():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return absent.excuse(collector, (yield))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """By default, a test runs on each backend with each value of its parameters.

    Their other combinations are ``slow``. If the test has a quick backend, a slow one runs a single
    case by default, and never the other combinations.
    """
    cases = defaultdict(lambda: defaultdict(list))
    for item in items:
        backend = item.callspec.params.get("backend") if hasattr(item, "callspec") else None
        if isinstance(backend, Backend) and backend.device != "cuda":
            cases[item.function][backend].append(item)
    dropped = set()
    for by_backend in cases.values():
        has_quick_backend = not all(backend.is_slow for backend in by_backend)
        for backend, own in by_backend.items():
            deferred = repeating = _repeating(own)
            if has_quick_backend and backend.is_slow:
                deferred = [*repeating, *[case for case in own if case not in repeating][1:]]
                dropped.update(repeating)
            for case in deferred:
                case.add_marker(pytest.mark.slow)
    if not config.getoption("every_case"):
        items[:] = [item for item in items if item not in dropped]


def _repeating(cases):
    """The cases that are left when a few have been picked that show every parameter's values."""
    cases = sorted(cases, key=lambda case: case.get_closest_marker("slow") is not None)
    unseen = {case: {(k, id(v)) for k, v in case.callspec.params.items()} for case in cases}
    while unseen and (new := unseen[best := max(unseen, key=lambda case: len(unseen[case]))]):
        unseen = {case: values - new for case, values in unseen.items() if case is not best}
    return unseen


def pytest_collection_finish():
    # Or each full collection, of which Numba's compiler sets off many, walks all the libraries.
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_sessionfinish():
    gc.unfreeze()  # Or Triton reports its objects as leaks.


def pytest_runtest_setup(item):
    # With "-m gpu" a missing device is a failure, which the tests then meet by themselves.
    if item.get_closest_marker("gpu") and not _asks_for_gpu(item.config):
        pytest.skip("needs a CUDA device: make test-gpu")


@pytest.fixture
def double():
    """The torch device that stands in for a GPU; see tests/double.py."""
    from tests.double import available

    with available():
        yield DOUBLE


@pytest.fixture(params=parameters())
def backend(request):
    if request.param.device == DOUBLE:
        request.getfixturevalue("double")
    return request.param


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public data sets beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not beside the checkout")
    return folder
