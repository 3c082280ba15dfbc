"""Sphinx settings."""

import skanycbm

project = "skanycbm"
author = "The skanycbm developers"
copyright = f"2026, {author}"
release = skanycbm.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]
default_role = "literal"
html_theme = "furo"
myst_heading_anchors = 3
autodoc_member_order = "groupwise"
autodoc_typehints = "none"
napoleon_use_ivar = True
napoleon_use_param = False
napoleon_use_rtype = False
add_module_names = False
