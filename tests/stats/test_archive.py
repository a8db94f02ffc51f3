"""The container of saved statistics: whole or absent, and checked in every byte."""

import io
import os
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.stats.streams import traced_peak
from xfscore._core import archive

ARRAYS = {"first": np.arange(3, dtype=np.uint8), "second": np.array([[1.5, 2], [3, 4]])}


def packed(arrays=ARRAYS, write=archive.write):
    file = io.BytesIO()
    write(file, arrays)
    return file.getvalue()


def savez(file, arrays):
    np.savez(file, **arrays)


def flips(whole):
    for bit in range(8 * len(whole)):
        changed = bytearray(whole)
        changed[bit // 8] ^= 1 << bit % 8
        yield io.BytesIO(changed)


def test_numpy_reads_it_and_it_reads_numpy():
    np.testing.assert_equal(dict(np.load(io.BytesIO(packed()))), ARRAYS)
    arrays = ARRAYS | {"columns": np.asfortranarray(ARRAYS["second"])}
    np.testing.assert_equal(archive.read(io.BytesIO(packed(arrays, savez))), arrays)


def test_every_flipped_bit_is_refused():
    for file in flips(packed()):
        with pytest.raises(ValueError, match="Pass a whole file"):
            archive.read(file)


def test_a_flipped_bit_changes_no_array_of_a_file_without_the_comment():
    for file in flips(packed(write=savez)):
        try:
            arrays = archive.read(file)
        except ValueError:
            continue
        # A member that is lost from the directory is missed by whoever needs it.
        np.testing.assert_equal(arrays, {name: ARRAYS[name] for name in arrays})


def test_every_truncation_and_addition_is_refused():
    whole = packed()
    for changed in [*(whole[:size] for size in range(len(whole))), whole + b"\0", b"\0" + whole]:
        with pytest.raises(ValueError, match="Pass a whole file"):
            archive.read(io.BytesIO(changed))


@pytest.mark.parametrize("shape", [(10**9,), (10**7, 10**7), (1,)])
def test_a_header_of_the_wrong_size_claims_no_memory(shape):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as zipped, zipped.open("sum.npy", "w") as member:
        header = {"descr": "<f8", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(member, header)
        member.write(bytes(16))

    def refused():
        with pytest.raises(ValueError, match="damaged"):
            archive.read(io.BytesIO(file.getvalue()))

    assert traced_peak(refused) < 10**6


def test_a_file_that_takes_a_part_of_each_write():
    class Narrow(io.BytesIO):
        def write(self, data):
            return super().write(data[:100])

    archive.write(file := Narrow(), ARRAYS)
    assert file.getvalue() == packed()


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_killed_writes_leave_no_growing_litter(tmp_path):
    code = (
        "import os, sys, numpy; from xfscore._core import archive;"
        "os.fsync = lambda _: os.kill(os.getpid(), 9);"
        "archive.write(sys.argv[1], {'new': numpy.ones(3)})"
    )
    kept = [tmp_path / ".mine.tmp", tmp_path / "0.npz"]
    kept[0].touch()
    archive.write(kept[1], ARRAYS)
    for step in range(3):
        assert subprocess.run([sys.executable, "-c", code, tmp_path / f"{step}.npz"]).returncode < 0
        assert len(list(tmp_path.iterdir())) == 3
    np.testing.assert_equal(archive.read(kept[1]), ARRAYS)
    archive.write(kept[1], ARRAYS)
    assert sorted(tmp_path.iterdir()) == kept


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")
@pytest.mark.parametrize("locks_work", [True, False])
def test_a_write_in_the_middle_of_another(tmp_path, monkeypatch, locks_work):
    flushed = []

    def write_meanwhile(descriptor):
        flushed.append(descriptor)
        if len(flushed) == 1:
            archive.write(tmp_path / "stats", {"other": np.ones(2)})

    monkeypatch.setattr(os, "fsync", write_meanwhile)
    if not locks_work:
        monkeypatch.setattr("fcntl.flock", lambda *_: None)
    archive.write(tmp_path / "stats", ARRAYS)
    np.testing.assert_equal(archive.read(tmp_path / "stats"), ARRAYS)
    assert (len(flushed), os.listdir(tmp_path)) == (2 if locks_work else 3, ["stats"])


@pytest.mark.skipif(os.name != "posix", reason="Windows replaces no file that is being read")
def test_concurrent_writes_to_one_path(tmp_path):
    def write_and_read(value):
        archive.write(tmp_path / "stats", {"values": np.full(5000, value)})
        return len(set(archive.read(tmp_path / "stats")["values"]))

    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(write_and_read, range(60))) == {1}
    assert os.listdir(tmp_path) == ["stats"]
