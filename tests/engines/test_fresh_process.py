"""What a new process imports, compiles and leaves changed."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import xfscore

HEAVY = "torch cupy triton numba llvmlite scipy sklearn pandas polars pyarrow dask matplotlib"
ON_NUMBA = """
import pytest

import xfscore
print(xfscore.fscore([1.0, 2, 3, 5, 6, 7], [0, 0, 0, 1, 1, 1], engine="numba").round(9).tolist())
"""


def run(code, folder=None, **variables):
    """The lines that the code prints."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("NUMBA_")} | variables
    done = subprocess.run(
        [sys.executable, "-W", "error", "-c", textwrap.dedent(code)],
        capture_output=True,
        text=True,
        cwd=folder,
        env=environment,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_the_import_and_small_calls_stay_light():
    lines = run(f"""
        import sys
        def heavy():
            print(sorted(set(sys.modules) & set({HEAVY.split()})))
        import xfscore
        heavy()
        import numpy as np
        X, y = np.random.default_rng(0).random((1000, 100)), np.arange(1000) % 3
        xfscore.fscore(X, y), xfscore.fscore(X.tolist(), list(map(str, y)))
        xfscore.r_regression(X, y), xfscore.text.information_gain(X, y)
        heavy()
        xfscore.f_classif(X, y), xfscore.chi2(X, y), xfscore.f_regression(X, y)
        heavy()
    """)
    assert lines == ["[]", "[]", "['scipy']"]


def test_a_large_call_changes_no_setting_and_works_while_python_exits():
    lines = run("""
        import atexit, os, warnings
        import numba, numpy as np, scipy.special
        def settings():
            options = {k: v for k, v in vars(numba.config).items() if k.isupper()}
            errors = np.geterr(), scipy.special.geterr()
            return repr((os.environ, errors, options, warnings.filters))
        before = settings()
        import xfscore
        X, y = np.random.default_rng(0).random((200_000, 20)), np.arange(200_000) % 3
        first = xfscore.f_classif(X, y)
        print(settings() == before)
        atexit.register(lambda: print(np.array_equal(xfscore.f_classif(X, y), first)))
    """)
    assert lines == ["True", "True"]


@pytest.mark.slow
def test_an_install_with_nowhere_to_write_still_compiles(tmp_path):
    package = tmp_path / "xfscore"
    source = Path(xfscore.__file__).parent
    shutil.copytree(source, package, ignore=shutil.ignore_patterns("__pycache__"))
    # A file where a cache's folder would go stops root as well, unlike permissions.
    for folder in {path.parent for path in package.rglob("*.py")}:
        (folder / "__pycache__").touch()
    blocked = str(package / "__pycache__" / "home")
    lines = run(
        ON_NUMBA + "print(xfscore.__file__)", tmp_path, HOME=blocked, XDG_CACHE_HOME=blocked
    )
    assert lines == ["[4.0]", str(package / "__init__.py")]
    assert not list(tmp_path.rglob("*.nbi"))


def test_a_second_process_loads_the_kernel_from_the_cache():
    assert run(ON_NUMBA) == ["[4.0]"]
    *log, result = run(ON_NUMBA, NUMBA_DEBUG_CACHE="1")
    assert result == "[4.0]"
    assert any("data loaded" in line for line in log)
    assert not any("data saved" in line for line in log)


def test_a_damaged_cache_is_replaced(tmp_path):
    (tmp_path / "small.py").write_text("def twice(x):\n    return 2 * x\n")
    code = """
        import pathlib, numba, small
        from xfscore._engines.numba.compiler import compiled
        def call():
            kernel = compiled(small.twice, (), numba.int64)
            print(kernel(21), "loaded" if kernel.stats.cache_hits else "compiled")
        def zeroed_code(data):
            start = data.find(b"ELF") + 64
            return data[:start] + bytes(200) + data[start + 200 :]
        call()
        for suffix in ("nbi", "nbc", "crc"):
            for damage in (lambda b: b"", lambda b: b[:5], lambda b: b[::-1], zeroed_code):
                (file,) = pathlib.Path("cache").rglob(f"*.{suffix}")
                file.write_bytes(damage(file.read_bytes()))
                call(), call()
    """
    lines = run(code, tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "cache"))
    assert lines == ["42 compiled"] + ["42 compiled", "42 loaded"] * 12


def test_without_numbas_compiler_large_input_takes_the_portable_engine():
    code = """
        import logging, sys, numpy as np, pytest, scipy.sparse, xfscore
        logging.basicConfig(stream=sys.stdout, format="%(message).8s")
        logging.getLogger("xfscore").setLevel(logging.DEBUG)
        X, y = np.tile([[1.0], [2], [3], [5], [6], [7]], 1 << 15), [0, 0, 0, 1, 1, 1]
        for form in (np.asarray, scipy.sparse.csr_array):
            print(np.allclose(xfscore.fscore(form(X), y), 4))
        with pytest.raises(RuntimeError, match="cannot run here: NUMBA_DISABLE_JIT is set"):
            xfscore.fscore(X, y, engine="numba")
    """
    assert run(code, NUMBA_DISABLE_JIT="1") == ["portable", "True"] * 2
