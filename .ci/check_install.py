"""Installs xfscore without extras, and runs the README's example there.

A wheel is installed on the oldest and the newest Python, and the last commit from a git URL. Each
install has a clean environment outside the checkout.
"""

import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# The bound of pyproject.toml, and the latest release for which Numba has wheels.
OLDEST, NEWEST = "3.11", "3.15"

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
    assert xfscore.auc(np.array(X), y, engine=engine).tolist() == [1, 0.5]
    plain = xfscore.mutual_info(np.array(X), y, adjusted=False, engine=engine)
    np.testing.assert_allclose(plain[0], np.log(2))

for extra, code in [
    ("torch", "import xfscore.torch"),
    ("torch", "xfscore.ClassStats().update(X, y).all_reduce()"),
    ("sklearn", "import xfscore.selection"),
    ("pandas", "xfscore.rank(X, y)"),
    ("pandas", "xfscore.markers(X, y)"),
    ("plot", "import xfscore.plot; xfscore.plot.ranking([1.0, 2.0])"),
]:
    try:
        exec(code)
    except ImportError as error:
        assert f"xfscore[{extra}]" in str(error), error
    else:
        raise AssertionError(f"{code} ran without the {extra} extra")
"""


def interpreter(version, folder):
    """The path of that Python: one that is installed, or else conda-forge's, put into folder."""
    for path in filter(None, [sys.executable, shutil.which(f"python{version}")]):
        # Asking it also passes over a pyenv shim that leads nowhere.
        said = subprocess.run([path, "--version"], capture_output=True, text=True).stdout
        if said.startswith(f"Python {version}."):
            return path
    conda = next(filter(shutil.which, ["micromamba", "mamba", "conda"]), None)
    if conda is None:
        sys.exit(f"This check needs python{version}, micromamba, mamba or conda on the PATH.")
    options = "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"
    subprocess.run([conda, "create", *options, "--prefix", folder, f"python={version}"], check=True)
    return folder / "bin" / "python"


def environment(base, folder):
    """A function that runs the Python of a new environment, which PYTHONPATH does not reach."""
    subprocess.run([base, "-I", "-m", "venv", folder], check=True)

    def python(*arguments):
        command = [folder / "bin" / "python", "-I", *arguments]
        done = subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True)
        return done.stdout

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
    for source, version in ("wheel", OLDEST), ("wheel", NEWEST), ("git URL", OLDEST):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            python = environment(interpreter(version, folder / "base"), folder / "venv")
            target = build(python, folder) if source == "wheel" else f"git+{ROOT.as_uri()}"
            python("-m", "pip", "install", "--quiet", target)
            printed = python("-W", "error", "-c", example[1]).splitlines()
            assert printed == re.findall(r"^print.*  # (.*)", example[1], re.M), printed
            python("-W", "error", "-c", WITHOUT_EXTRAS)
        print(f"The install from a {source} works on Python {version}.", flush=True)


if __name__ == "__main__":
    main()
