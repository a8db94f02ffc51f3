"""The libraries, devices and engines that the ``backend`` fixture runs a test on."""

import importlib.util
import logging
from contextlib import contextmanager
from dataclasses import dataclass

import array_api_compat as compat
import numpy as np
import pytest

from xfscore._core.arrays import to_host

# torch's name for the device of tests/double.py, which stands in for a GPU.
DOUBLE = "standin"


@contextmanager
def engines_used():
    """Collects the engines that the chooser logs."""
    used, log = [], logging.getLogger("xfscore")
    handler, level = logging.Handler(), log.level
    handler.emit = lambda record: used.append(record.args[0])
    log.addHandler(handler)
    log.setLevel(logging.DEBUG)
    try:
        yield used
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


@dataclass(frozen=True)
class Backend:
    library: str
    device: str
    engine: str

    @property
    def name(self):
        return f"{self.library}-{'double' if self.device == DOUBLE else self.device}-{self.engine}"

    @property
    def has_float64(self):
        return self.device != "no_float64"

    @property
    def is_slow(self):
        """Triton's interpreter takes 50 ms a call; and array-api-strict has a second backend."""
        return (self.device, self.engine) == (DOUBLE, "triton") or self.device == "device1"

    @property
    def tolerance(self):
        return 1e-9 if self.has_float64 else 1e-4

    def asarray(self, values):
        """A NumPy array here, with its dtype where the library has it, and its layout on a CPU."""
        values = np.asarray(values)
        if self.library == "numpy":
            return values
        if self.library == "torch":
            import torch

            usable = values.flags.writeable and min(values.strides, default=0) >= 0
            return torch.from_numpy(values if usable else values.copy()).to(self.device)
        if self.library == "cupy":
            import cupy

            return cupy.asarray(values)
        import array_api_strict as strict

        if values.dtype == np.float16 or (values.dtype == np.float64 and not self.has_float64):
            values = values.astype(np.float32)
        return strict.asarray(values, device=strict.Device(self.device))

    def result(self, value):
        """A result or a pair of them in NumPy, after checking its library, device and dtype."""
        if isinstance(value, tuple):
            return type(value)(*map(self.result, value))
        like = self.asarray(np.zeros(1))
        assert type(value) is type(like)
        assert (value.dtype, compat.device(value)) == (like.dtype, compat.device(like))
        return to_host(value).astype(np.float64)

    def score(self, function, X, y, **options):
        """The function's result in NumPy, after checking that this backend's engine gave it."""
        X = self.asarray(X) if isinstance(X, np.ndarray | list) else X
        y = self.asarray(y) if isinstance(y, np.ndarray) and y.dtype.kind in "bi" else y
        with engines_used() as used:
            value = function(X, y, engine=self.engine, **options)
        assert used == [self.engine]
        return self.result(value)


BACKENDS = [
    Backend("numpy", "cpu", "portable"),
    Backend("numpy", "cpu", "numba"),
    Backend("torch", DOUBLE, "portable"),
    Backend("torch", "cpu", "numba"),
    Backend("strict", "device1", "portable"),
    Backend("strict", "no_float64", "portable"),
    Backend("torch", "cuda", "portable"),
    Backend("torch", "cuda", "triton"),
    Backend("cupy", "cuda", "portable"),
    Backend("cupy", "cuda", "triton"),
]
# Triton's interpreter, which conftest.py switches on.
if importlib.util.find_spec("triton"):
    BACKENDS.append(Backend("torch", DOUBLE, "triton"))


def parameters(wanted=lambda backend: True):
    """Backends for ``pytest.mark.parametrize``; those on CUDA carry the ``gpu`` marker."""
    return [
        pytest.param(b, id=b.name, marks=[pytest.mark.gpu] * (b.device == "cuda"))
        for b in BACKENDS
        if wanted(b)
    ]


def on(wanted):
    """Runs a test on some backends only."""
    return pytest.mark.parametrize("backend", parameters(wanted), indirect=True)
