"""Sphinx's settings for `make docs`, which builds the site from these pages and the docstrings."""

project = "torchface"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme, html_title, html_show_copyright = "furo", project, False
myst_enable_extensions, myst_heading_anchors = ["dollarmath"], 3

default_role = "literal"  # docstrings put code between single backticks, as Markdown does
autodoc_typehints = "none"  # the docstrings give the types in words
autodoc_member_order = "bysource"
napoleon_use_ivar, napoleon_use_rtype = True, False
