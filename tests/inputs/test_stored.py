"""X on disk: h5py, zarr, and AnnData's sparse matrices."""

import threading

import anndata
import h5py
import numpy as np
import pytest
import scipy.sparse as sp
import scipy.stats
import zarr

import xfscore
from tests import oracle
from tests.backends import engines_used
from tests.defaults import KINDS_AND_ENGINES, each_value, slow
from tests.samples import B_LABELS, ENGINES, B, peak_bytes, sample, weights_for
from xfscore import _inputs
from xfscore._inputs import stored


@pytest.fixture
def small_tiles(monkeypatch):
    """Cuts a small X as a large one would be cut."""
    monkeypatch.setattr(stored, "_LEAST_TILE_BYTES", 2000)
    monkeypatch.setattr(stored, "_TILE_ROWS", 16)


@pytest.fixture
def file(tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        yield file


def in_zarr(X, chunks):
    array = zarr.create_array({}, shape=X.shape, dtype=X.dtype, chunks=chunks)
    array[...] = X
    return array


def backed(group, X):
    anndata.io.write_elem(group, "X", X)
    return anndata.io.sparse_dataset(group["X"])


FORMS = {
    "contiguous": lambda file, X: file.create_dataset("X", data=X),
    "big-endian": lambda file, X: file.create_dataset("X", data=X.astype(">f8")),
    "row chunks": lambda file, X: file.create_dataset(
        "X", data=X, chunks=(7, X.shape[1]), compression="gzip"
    ),
    "column chunks": lambda file, X: file.create_dataset("X", data=X, chunks=(len(X), 3)),
    "zarr": lambda file, X: in_zarr(X, (50, 11)),
    "csr": lambda file, X: backed(file, sp.csr_matrix(X)),
    "csc": lambda file, X: backed(file, sp.csc_matrix(X)),
    "csr in zarr": lambda file, X: backed(zarr.create_group({}, zarr_format=2), sp.csr_matrix(X)),
}


@pytest.mark.usefixtures("small_tiles")
@each_value(name=oracle.SCORES, form=["row chunks", "zarr", "csr", "csc"])
def test_every_score(file, form, name):
    data = sample(131, 29)
    result = oracle.function(name)(FORMS[form](file, data.X), data.y)
    data.check(name, result)


@pytest.mark.usefixtures("small_tiles")
@KINDS_AND_ENGINES
@pytest.mark.parametrize("form", FORMS)
def test_options_follow_the_tiles(file, form, name, engine):
    data = sample(131, 29, 4, missing=0.1)
    data.rows = data.rows[np.argsort(data.y)]  # Tiles lack classes, or have no rows that count.
    options = {"sample_weight": weights_for(131), "ignore_index": 1, "nan_policy": "omit"}
    with engines_used() as used:
        result = oracle.function(name)(FORMS[form](file, data.X), data.y, engine=engine, **options)
    assert used == [engine]
    data.check(name, result, **options)


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("form", FORMS)
def test_updates_mix_files_and_memory(file, form):
    data = sample(200, 29, 4)
    data.rows = data.rows[np.argsort(data.y)]
    stats = xfscore.ClassStats().update(data.X[:70], data.y[:70])
    stats.update(FORMS[form](file, data.X[70:]), data.y[70:])
    data.check("f_classif", stats.f_classif())


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("form", FORMS)
def test_any_rows_and_columns_can_be_read(file, form):
    values, rng = sample(131, 29).X, np.random.default_rng(0)
    X = _inputs.read(FORMS[form](file, values), None, None, False).X
    for _ in range(8):
        rows, panel = (slice(*sorted(rng.choice(size + 1, 2, False).tolist())) for size in X.shape)
        part = X.columns(panel)
        blocks = [block for _, block in part.blocks(rows, slice(0, part.shape[1]), 9)]
        assert max(map(len, blocks)) <= 9
        np.testing.assert_array_equal(np.concatenate(blocks), values[rows, panel])


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize(
    ("shape", "lead"), [((600,), 1), ((60, 5, 4, 3), 1), ((30, 7, 19), 2), ((6, 5, 4, 9, 2), 3)]
)
@pytest.mark.parametrize("chunked", [False, True])
def test_other_than_two_axes(file, shape, lead, chunked):
    data = sample(np.prod(shape[:lead]), int(np.prod(shape[lead:])))
    chunks = (2,) * len(shape) if chunked else None
    X = file.create_dataset("X", data=data.X.reshape(shape), chunks=chunks)
    result = xfscore.fisher_score(X, data.y.reshape(shape[:lead]), per_class=True)
    assert result.shape == (3, *(shape[lead:] or (1,)))
    data.check("fisher_score", result.reshape(3, -1), per_class=True)


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize(
    "form", ["contiguous", "row chunks", "column chunks", "zarr", "csr", "csc"]
)
def test_ranks_take_whole_columns(file, form):
    data = sample(131, 29, 2)
    X, groups = FORMS[form](file, data.X), (data.X[data.y == 1], data.X[data.y == 0])
    wins = scipy.stats.mannwhitneyu(*groups).statistic
    np.testing.assert_allclose(xfscore.auc(X, data.y), wins / len(groups[0]) / len(groups[1]))
    np.testing.assert_allclose(xfscore.kruskal(X, data.y), scipy.stats.kruskal(*groups), atol=1e-12)


class Counted:
    """A chunked array that counts the reads of each chunk, and allows one read at a time."""

    def __init__(self, values, chunks):
        self.values, self.chunks = values, chunks
        self.shape, self.dtype = values.shape, values.dtype
        self.reads = np.zeros(-(-np.array(values.shape) // chunks), int)
        self.busy = threading.Lock()

    def __getitem__(self, index):
        assert self.busy.acquire(blocking=False)
        pairs = zip(index, self.chunks, strict=True)
        self.reads[tuple(slice(s.start // size, -(-s.stop // size)) for s, size in pairs)] += 1
        part = self.values[index].copy()
        self.busy.release()
        return part


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("chunks", [(7, 700), (300, 3), (32, 32), (1, 1)])
@pytest.mark.parametrize("classes", [2, 150])
def test_each_chunk_is_read_once(chunks, classes):
    X, y = np.random.default_rng(0).random((300, 700)), np.arange(300) % classes
    counted = Counted(X, chunks)
    result = xfscore.fisher_score(counted, y, engine="portable")
    np.testing.assert_allclose(result, xfscore.fisher_score(X, y, engine="portable"), rtol=1e-9)
    assert (counted.reads == 1).all()


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("form", ["contiguous", "column chunks", "csr", "csc"])
def test_a_file_is_never_loaded_whole(file, form):
    data = sample(4000, 500, density=0.6)
    values = data.X
    X = FORMS[form](file, values)
    assert peak_bytes(lambda: data.check("fscore", xfscore.fscore(X, data.y))) < values.nbytes / 5


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("form", [slow(form) if "zarr" in form else form for form in FORMS])
def test_ranks_get_strips_of_whole_columns(file, form, monkeypatch):
    data, loaded = sample(131, 61), []

    def watch(kind):
        load = kind.load
        monkeypatch.setattr(kind, "load", lambda *a: loaded.append(load(*a)) or loaded[-1])

    watch(stored._DenseFile)
    watch(stored._SparseFile)
    result = xfscore.auc(FORMS[form](file, data.X), data.y, per_class=True)
    np.testing.assert_array_equal(result, xfscore.auc(data.X, data.y, per_class=True))
    assert {strip.shape[0] for strip in loaded} == {131}
    assert max(strip.shape[1] for strip in loaded) < 10


def test_labels_and_weights_in_a_file(file):
    file["X"], file["weights"] = B, np.ones(6)
    file["y"] = ["ill"] * 3 + ["well"] * 3
    for y in (file["y"], file["y"].asstr(), in_zarr(B_LABELS, (2,))):
        assert xfscore.fscore(file["X"], y, sample_weight=file["weights"]) == pytest.approx([4])


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("form", ["column chunks", "csr", "csc"])
def test_a_fault_is_named_by_its_column_and_leaves_no_trace(file, form):
    data = sample(131, 29)
    stats, X = xfscore.ClassStats().update(data.X, data.y), data.X
    X[120, 27] = np.nan
    with pytest.raises(ValueError, match=r"NaN.*column 27"):
        stats.update(FORMS[form](file, X), data.y)
    data.check("fscore", stats.fscore())


@ENGINES
@pytest.mark.parametrize("form", ["csr", "csc"])
@pytest.mark.parametrize(("part", "value"), [("indptr", 99), ("indices", 99), ("indices", -1)])
def test_a_damaged_sparse_file_is_refused(file, form, part, value, engine):
    X = FORMS[form](file, np.tile(B, 4))
    file["X"][part][1] = value
    with pytest.raises(ValueError, match=r"malformed|outside its shape"):
        xfscore.fscore(X, B_LABELS, engine=engine)


@pytest.mark.parametrize("form", ["csr", "csc"])
def test_a_sparse_file_without_entries(file, form):
    assert xfscore.fscore(FORMS[form](file, np.zeros((6, 2))), B_LABELS).tolist() == [0, 0]


def test_what_is_no_matrix_of_numbers_is_refused(file):
    file["text"], file["complex"], file["empty"] = list("123567"), B + 1j, np.empty((0, 3))
    for name in ("text", "complex"):
        with pytest.raises(TypeError, match="real numbers"):
            xfscore.fscore(file[name], B_LABELS)
    with pytest.raises(ValueError, match="no rows"):
        xfscore.fscore(file["empty"], [])
    for group in (file, zarr.create_group({})):
        with pytest.raises(TypeError, match=r"(h5py.File|zarr.Group).*X\[key\]"):
            xfscore.fscore(group, B_LABELS)
