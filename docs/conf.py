"""The manual's site: sphinx-build --fail-on-warning docs build/site"""

import stablefit

project = "stablefit"
release = stablefit.__version__
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinx_copybutton",
    "sphinxcontrib.programoutput",
]
myst_heading_anchors = 3  # as on GitHub, so that a link works in the files and in the site
smartquotes = False  # they would spoil the strings that options take
templates_path = exclude_patterns = ["_templates"]

default_role = "py:obj"
add_module_names = False
autodoc_typehints = "none"  # the docstrings give them in words
autodoc_member_order = "groupwise"
napoleon_google_docstring = False
napoleon_custom_sections = [("Attributes", "params_style")]  # which keeps a trailing underscore
napoleon_use_param = False
napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"stablefit {release}"
html_static_path = ["_static"]
html_css_files = ["manual.css"]
html_show_copyright = False
html_copy_source = False
copybutton_exclude = ".linenos, .gp, .go"


def skip_foreign_members(app, what, name, member, skip, options):
    """What comes from scikit-learn or torch is in their manuals."""
    home = getattr(getattr(member, "fget", member), "__module__", None) or ""
    return skip or not home.startswith("stablefit")


def setup(app):
    app.connect("autodoc-skip-member", skip_foreign_members)
