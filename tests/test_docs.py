"""The README, the manual and the example scripts, as their readers meet them."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer

from tests import oracle

ROOT = Path(__file__).resolve().parents[1]
EXAMPLES = ROOT / "docs" / "examples"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def run(folder, *arguments):
    """The lines printed by a new process, so that an example's settings reach no other test."""
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        [sys.executable, "-W", "error", *arguments],
        cwd=folder,
        env=os.environ | {"MPLBACKEND": "Agg", "PYTHONPATH": paths},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def code_of(page):
    """The page's Python blocks, on the lines that they have in the page."""
    text, code = page.read_text("utf-8"), ""
    for block in BLOCK.finditer(text):
        if block[1] == "python":
            code += "\n" * (text.count("\n", 0, block.start(2)) - code.count("\n"))
            code += textwrap.dedent(block[2])
    return code


def prose_of(page):
    return BLOCK.sub("", page.read_text("utf-8"))


def links_of(page):
    """The file and the anchor of each relative link."""
    prose = re.sub(r"`[^`]*`", "", prose_of(page))
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)", prose):
        yield (page.parent / path).resolve() if path else page, anchor


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(code_of, PAGES)), ids=lambda page: page.name)
def test_a_page_runs_from_top_to_bottom(page, tmp_path):
    (tmp_path / "page.py").write_text(code_of(page) + "print('\\nThe end.')\n", "utf-8")
    assert run(tmp_path, "page.py")[-1] == "The end."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for target, anchor in links_of(page):
        assert target.exists()
        assert not anchor or anchor in anchors_of(target)


def test_the_readme_leads_to_every_page_and_example():
    reached, waiting = set(), [ROOT / "README.md"]
    while waiting:
        page = waiting.pop()
        if page not in reached and page.suffix == ".md":
            waiting += [target for target, _ in links_of(page)]
        reached.add(page)
    assert {*PAGES, *EXAMPLES.glob("*.py")} - reached == set()


@pytest.mark.slow
def test_the_demo_names_the_best_features(tmp_path):
    rows = [line.split(maxsplit=1) for line in run(tmp_path, EXAMPLES / "demo.py")[-10:]]
    data = load_breast_cancer()
    expected = oracle.exact("fscore", data.data, data.target)
    best = (-expected).argsort()[:10]
    assert [name for _, name in rows] == data.feature_names[best].tolist()
    np.testing.assert_allclose([float(score) for score, _ in rows], expected[best], atol=6e-4)


@pytest.mark.slow
def test_the_pictures_of_the_selection_page_are_drawn(tmp_path):
    run(tmp_path, EXAMPLES / "selection_plots.py", tmp_path)
    shown = re.findall(r"images/(selection_\w+\.png)", prose_of(ROOT / "docs" / "selection.md"))
    assert {path.name for path in tmp_path.glob("*.png")} == set(shown) != set()
