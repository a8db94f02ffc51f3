"""Which of a test's many cases `make test` runs. The others are marked ``slow``."""

from itertools import product

import pytest

from tests.backends import BACKENDS, parameters
from tests.samples import KINDS, interpreted


def each_value(**values):
    """Parametrizes with all combinations, of which enough to show each value run by default.

    Those are the first values together, the second ones, and so on; a shorter list starts again.
    """
    lists = [list(own) for own in values.values()]
    shown = {tuple(step % len(own) for own in lists) for step in range(max(map(len, lists)))}
    cases = [
        pytest.param(
            *(own[at] for own, at in zip(lists, positions, strict=True)),
            marks=[] if positions in shown else [pytest.mark.slow],
        )
        for positions in product(*(range(len(own)) for own in lists))
    ]
    return pytest.mark.parametrize(list(values), cases, ids=_name)


def _name(value):
    if isinstance(value, tuple):
        return "x".join(map(str, value))
    return type(value).__name__ if hasattr(value, "fit") else None


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


# Every backend, for a test of what happens before an engine runs.
INTERPRETER_IS_SLOW = pytest.mark.parametrize(
    "backend",
    [
        *parameters(lambda backend: not interpreted(backend)),
        *(pytest.param(b, id=b.name, marks=pytest.mark.slow) for b in BACKENDS if interpreted(b)),
    ],
    indirect=True,
)

# Each kind of sum on both engines of the CPU. With options, each kind compiles a kernel of its own.
KINDS_AND_ENGINES = pytest.mark.parametrize(
    ("name", "engine"),
    [
        *((name, "portable") for name in KINDS),
        (KINDS[0], "numba"),
        *(slow(name, "numba") for name in KINDS[1:]),
    ],
)
