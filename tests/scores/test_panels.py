"""One call scores a panel of columns at a time, and never holds all K x d sums."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import xfscore
from tests import oracle
from tests.samples import ENGINES, KINDS, peak_bytes, sample, weights_for
from xfscore._reductions.base import Reduction
from xfscore.selection import SelectByScore


@pytest.fixture
def narrow_panels(monkeypatch):
    monkeypatch.setattr(Reduction, "panel_width", lambda *_: 3)


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("omit", [False, True])
def test_panels_give_the_scores_of_the_whole(backend, narrow_panels, name, omit):
    data = sample(missing=0.2 * omit)
    options = {"nan_policy": "omit", "sample_weight": 1 + weights_for(40)} if omit else {}
    options |= {} if name == "r_regression" else {"per_class": True}
    result = backend.score(oracle.function(name), data.X, data.y, **options)
    data.check(name, result, backend.tolerance, **options)


def channels_last(X):
    images = X.reshape(len(X), 2, 2, 4)
    return np.ascontiguousarray(images.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)


def cropped(X):
    return np.pad(X.reshape(len(X), 4, 4), ((0, 0), (0, 0), (0, 1)))[..., :4]


@ENGINES
@pytest.mark.parametrize(
    "form", [sp.csr_array, sp.csc_array, np.asfortranarray, pd.DataFrame, channels_last, cropped]
)
def test_every_form_of_x_can_be_cut(narrow_panels, form, engine):
    data = sample(9000, 16)
    data.check("fscore", np.ravel(xfscore.fscore(form(data.X), data.y, engine=engine)))


def test_a_fault_names_its_columns_in_all_panels(backend, narrow_panels):
    data = sample()
    X = data.X
    X[3, [1, 4, 6]] = np.nan
    with pytest.raises(ValueError, match=r"in columns 1, 4, 6\."):
        backend.score(xfscore.fscore, X, data.y)
    scores = backend.score(xfscore.f_classif, X, data.y, nan_policy="propagate")
    assert [np.flatnonzero(np.isnan(part)).tolist() for part in scores] == [[1, 4, 6]] * 2


@pytest.mark.parametrize("index", [-1, 7])
def test_an_index_outside_a_csr_matrix_is_in_no_panel_unnoticed(narrow_panels, index):
    X = sp.csr_array(sample().X)
    X.indices[0] = index
    with pytest.raises(ValueError, match="outside"):
        xfscore.fscore(X, sample().y)


def test_many_classes_take_a_small_share_of_their_sums():
    data = sample(3000, 8192, classes=1000)
    X = data.array(np.float32)
    xfscore.set_num_threads(2)
    try:
        assert peak_bytes(lambda: xfscore.fisher_score(X, data.y)) < 0.1 * 24 * 1000 * 8192
    finally:
        xfscore.set_num_threads(None)


def test_a_score_without_classes_does_not_pay_for_them():
    y = np.arange(200) % 100
    X = sp.csr_array((np.ones(200), (np.arange(200), y % 7)), (200, 2**20))
    expected = np.bincount(y[y > 0] % 7)
    assert (xfscore.text.document_frequency(X, y, ignore_index=0)[:7] == expected).all()
    for call in xfscore.text.document_frequency, SelectByScore(xfscore.text.tfidf).fit:
        assert peak_bytes(lambda call=call: call(X, y)) < 200 * 2**20
