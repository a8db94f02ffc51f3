"""Which engine runs."""

import logging

import array_api_strict as strict
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch

import xfscore
from tests import oracle
from tests.backends import engines_used
from tests.samples import (
    B_LABELS,
    KINDS,
    B,
    sample,
    weights_for,
)


@pytest.mark.parametrize("form", [np.asarray, torch.from_numpy, pd.DataFrame, sp.csr_array])
@pytest.mark.parametrize("engine", ["portable", "numba"])
def test_host_memory_takes_numba_unless_it_is_small(form, engine):
    entries = 2**14 if form is sp.csr_array else 2**17
    data = sample(entries // 16 - (engine == "portable"), 16, density=1)
    with engines_used() as used:
        data.check("fscore", xfscore.fscore(form(data.X), data.y))
    assert used == [engine]


@pytest.mark.parametrize("name", KINDS)
def test_no_option_leaves_the_numba_engine(name):
    data = sample(2**13, 16, missing=0.1)
    options = {"sample_weight": weights_for(2**13), "ignore_index": 0, "nan_policy": "omit"}
    with engines_used() as used:
        data.check(name, oracle.function(name)(data.X, data.y, **options), **options)
    assert used == ["numba"]


def test_other_libraries_take_the_portable_engine():
    data = sample(2**13, 16)
    with engines_used() as used:
        data.check("fscore", np.from_dlpack(xfscore.fscore(strict.asarray(data.X), data.y)))
    assert used == ["portable"]


def test_the_choice_is_logged_with_its_reason(caplog):
    with caplog.at_level(logging.DEBUG, "xfscore"):
        xfscore.fscore(B, B_LABELS)
    assert caplog.messages == ["portable engine for 6 x 1 (small input)"]


@pytest.mark.parametrize(
    ("form", "engine"),
    [(strict.asarray, "numba"), (np.asarray, "triton"), (sp.csr_array, "triton")],
)
def test_an_engine_that_cannot_run_raises(form, engine):
    with pytest.raises(RuntimeError, match=f"engine='{engine}' cannot run.*Leave engine out"):
        xfscore.fscore(form(B), B_LABELS, engine=engine)
