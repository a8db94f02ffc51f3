"""Installs xfscore without extras, from a wheel and from a git URL, and runs the README there.

Each install has a clean environment outside the checkout. The git URL gives the last commit.
"""

import re
import subprocess
import tempfile
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

WITHOUT_EXTRAS = """
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import xfscore

package = Path(xfscore.__file__).resolve().parent
assert package.is_relative_to(Path(sys.prefix).resolve()), package
assert (package / "py.typed").is_file()
for name in "torch triton cupy sklearn joblib dask matplotlib pandas".split():
    assert find_spec(name) is None, f"{name} came without an extra"

X, y = [[1, 0], [2, 5], [3, 1], [5, 4], [6, 0], [7, 2]], [0, 0, 0, 1, 1, 1]
for engine in "portable", "numba":
    statistic, pvalue = xfscore.f_classif(np.array(X), y, engine=engine)
    np.testing.assert_allclose([statistic, pvalue], [[24, 0], [0.00805, 1]], atol=1e-5)

for extra, code in [
    ("torch", "import xfscore.torch"),
    ("torch", "xfscore.ClassStats().update(X, y).all_reduce()"),
    ("sklearn", "import xfscore.selection"),
    ("plot", "import xfscore.plot; xfscore.plot.ranking([1.0, 2.0])"),
]:
    try:
        exec(code)
    except ImportError as error:
        assert f"xfscore[{extra}]" in str(error), error
    else:
        raise AssertionError(f"{code} ran without the {extra} extra")
"""


def environment(folder):
    """A function that runs the Python of a new environment, which PYTHONPATH does not reach."""
    venv.create(folder, with_pip=True, symlinks=True)

    def python(*arguments):
        subprocess.run([folder / "bin" / "python", "-I", *arguments], cwd=folder, check=True)

    return python


def build(python, folder):
    python("-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", folder, ROOT)
    (wheel,) = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    wanted = {path.relative_to(ROOT).as_posix() for path in ROOT.glob("xfscore/**/*.py")}
    wrong = held ^ (wanted | {"xfscore/py.typed"})
    assert not wrong, f"missing from the wheel, or stray in it: {sorted(wrong)}"
    return wheel


def main():
    example = re.search(r"^```python\n(.*?)^```", (ROOT / "README.md").read_text(), re.M | re.S)
    assert example, "README.md has no Python example"
    for source in "wheel", "git URL":
        with tempfile.TemporaryDirectory() as name:
            python = environment(Path(name))
            target = build(python, Path(name)) if source == "wheel" else f"git+{ROOT.as_uri()}"
            python("-m", "pip", "install", "--quiet", target)
            python("-W", "error", "-c", example[1])
            python("-W", "error", "-c", WITHOUT_EXTRAS)
        print(f"The install from a {source} works.", flush=True)


if __name__ == "__main__":
    main()
