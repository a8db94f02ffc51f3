import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.backends import parameters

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


def pytest_configure(config):
    # Triton reads this when it is imported, so a process either interprets or compiles.
    os.environ["TRITON_INTERPRET"] = "0" if _asks_for_gpu(config) else "1"


def pytest_runtest_setup(item):
    # With "-m gpu" a missing device is a failure, which the tests then meet by themselves.
    if item.get_closest_marker("gpu") and not _asks_for_gpu(item.config):
        pytest.skip("needs a CUDA device: make test-gpu")


@pytest.fixture(params=parameters())
def backend(request):
    return request.param


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public data sets beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not beside the checkout")
    return folder
