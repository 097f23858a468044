"""Sphinx configuration: `./run sphinx-build -W docs build/site`."""

from gpu_mlrisk import __version__

project = "gpu_mlrisk"
release = __version__
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]
html_theme = "furo"
html_show_copyright = False
default_role = "literal"
myst_heading_anchors = 3
templates_path = ["_templates"]
exclude_patterns = ["_templates"]

autodoc_typehints = "none"  # the docstrings give each type with its shape
autodoc_member_order = "bysource"
numpydoc_show_class_members = False
