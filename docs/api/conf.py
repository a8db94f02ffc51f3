"""Sphinx settings for the API reference: make docs."""

project = "xfscore"
extensions = ["sphinx.ext.autodoc", "numpydoc"]
html_theme = "furo"
html_title = "xfscore API reference"
html_show_copyright = False
html_copy_source = False
add_module_names = False
default_role = "py:obj"
toc_object_entries_show_parents = "hide"

autodoc_default_options = {"members": True, "inherited-members": "tuple"}
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
# Most annotations are Any, since X comes from any library. The docstrings say more.
autodoc_typehints = "none"
numpydoc_show_class_members = False


def _skip(app, what, name, member, skip, options):
    # The methods that scikit-learn supplies have links that resolve only in its own manual.
    return (getattr(member, "__module__", None) or "").startswith("sklearn.") or None


def setup(app):
    app.connect("autodoc-skip-member", _skip)
