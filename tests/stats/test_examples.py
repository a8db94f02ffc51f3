"""The examples of data-parallel scoring and of Dask, run as their readers would."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_digits

from tests import oracle

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


def run(*arguments, **environment):
    done = subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.mark.slow
def test_data_parallel_scoring(tmp_path):
    # The processes meet through files, since torch's TCP store listens on every interface.
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    title, *table, best = run(
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--local-addr=127.0.0.1",
        "--rdzv-backend=c10d",
        "--rdzv-conf=store_type=file",
        f"--rdzv-endpoint={tmp_path / 'agents'}",
        EXAMPLES / "data_parallel.py",
        f"--init-method={(tmp_path / 'ranks').as_uri()}",
        TORCH_DISABLE_SHARE_RDZV_TCP_STORE="1",
        GLOO_SOCKET_IFNAME=loopback,
        NCCL_SOCKET_IFNAME=loopback,
    )
    expected = oracle.exact("fscore", *load_digits(return_X_y=True))
    assert title.endswith("from 1797 images on 2 ranks")
    np.testing.assert_allclose(np.loadtxt(table).ravel(), expected, atol=6e-4)
    assert best.endswith(str([divmod(pixel, 8) for pixel in (-expected).argsort()[:3].tolist()]))


@pytest.mark.slow
def test_dask_finds_the_planted_markers():
    *types, summary = run(EXAMPLES / "dask_markers.py")
    assert [line.partition(", F")[0] for line in types] == [
        f"Type {t}: genes {[100 * t, 100 * t + 1, 100 * t + 2]}" for t in range(4)
    ]
    assert summary == "12 of 500 genes differ between the types"
