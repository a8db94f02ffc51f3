"""Sphinx settings: make docs.

The source folder is the repository's root, and the pages are plain Markdown, so that their links
work both in the site and on a Git host. What only Sphinx understands is added here.
"""

import importlib
import re
from pathlib import Path

from sphinx.util import logging

# The sidebar, by paths from docs/.
CONTENTS = {
    "Start": ["self", "scores", "examples", "Overview and limits <../README>"],
    "Guide": [
        "inputs",
        "bins",
        "markers",
        "text",
        "targets",
        "streaming",
        "selection",
        "layers",
        "training",
        "pytorch",
        "scikit-learn",
        "engines",
        "gpu",
    ],
    "Reference": ["accuracy", "benchmarks", "file-format", "../CHANGELOG"],
    "API": ["api/xfscore", "api/text", "api/selection", "api/torch", "api/plot"],
    "Development": ["../CONTRIBUTING", "architecture"],
}
MODULES = "xfscore", "xfscore.text", "xfscore.selection", "xfscore.torch", "xfscore.plot"

project = "xfscore"
extensions = ["myst_parser", "sphinx.ext.autodoc", "numpydoc"]
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/**"]
exclude_patterns = [".*", "build", "site"]
myst_heading_anchors = 4
smartquotes = False
html_theme = "furo"
html_title = "xfscore"
html_show_copyright = False
html_copy_source = False
add_module_names = False
default_role = "py:obj"
toc_object_entries_show_parents = "hide"

autodoc_default_options = {"members": True, "inherited-members": "tuple"}
autodoc_member_order = "bysource"
# Most annotations are Any, since X comes from any library. The docstrings say more.
autodoc_typehints = "none"
numpydoc_show_class_members = False


def _directive(name, *lines):
    return "\n".join([f"\n```{name}", *lines, "```\n"])


def _add_directives(app, page, source):
    if page == root_doc:
        for caption, pages in CONTENTS.items():
            source[0] += _directive("{toctree}", ":hidden:", f":caption: {caption}", "", *pages)
    if page == "docs/examples":
        for script in sorted(Path(__file__).parent.glob("examples/*.py")):
            source[0] += f"\n## {script.name}\n"
            source[0] += _directive(f"{{literalinclude}} examples/{script.name}")


def _skip(app, what, name, member, skip, options):
    # The methods that scikit-learn supplies have links that resolve only in its own manual.
    return (getattr(member, "__module__", None) or "").startswith("sklearn.") or None


def _name_functions(app, what, name, member, options, signature, returns):
    """Shows a default that is a function by its name, and not by its address."""
    return signature and re.sub(r"<function (\w+)[^>]*>", r"\1", signature), returns


def _check_reference(app, environment):
    documented = environment.get_domain("py").objects
    for module in MODULES:
        for name in importlib.import_module(module).__all__:
            if f"{module}.{name}" not in documented:
                logging.getLogger(__name__).warning(f"The API reference lacks {module}.{name}.")


def _write_entrance(app, error):
    if error is None:
        redirect = f'<!doctype html><meta http-equiv="refresh" content="0; url={root_doc}.html">\n'
        (app.outdir / "index.html").write_text(redirect)


def setup(app):
    app.connect("source-read", _add_directives)
    app.connect("autodoc-skip-member", _skip)
    app.connect("autodoc-process-signature", _name_functions, priority=100)
    app.connect("env-check-consistency", _check_reference)
    app.connect("build-finished", _write_entrance)
