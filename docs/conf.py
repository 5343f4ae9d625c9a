"""Sphinx configuration. The source directory is the repository, so links work on its host too."""

import shutil
from pathlib import Path

from sphinx.application import Sphinx

from keras_asni import __version__

project = "keras-asni"
release = __version__
html_theme = "furo"
html_show_copyright = False

extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["*.md", "docs/*.md", "docs/*.rst", "notebooks/*.ipynb"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "off"  # The notebooks are committed with their outputs.

default_role = "code"
autodoc_default_options = {"members": True, "member-order": "bysource"}
autodoc_inherit_docstrings = False
autodoc_typehints = "none"
napoleon_use_ivar = True

NAVIGATION = {
    "Guide": "docs/choosing docs/semi_supervised docs/compare docs/limitations",
    "Components": "docs/layers docs/covariances docs/marginalized docs/estimators docs/crf "
    "docs/tagger docs/diagnostics docs/api",
    "Evidence": "docs/results docs/studies docs/speed",
    "Notebooks": "docs/notebooks notebooks/*",
    "Project": "CHANGELOG CONTRIBUTING",
}


def append_navigation(app: Sphinx, page_name: str, source: list[str]) -> None:
    for caption, pages in NAVIGATION.items() if page_name == root_doc else ():
        lines = ["```{toctree}", ":hidden:", ":glob:", f":caption: {caption}", *pages.split()]
        source[0] += "\n".join(["", *lines, "```", ""])


def copy_index_page(app: Sphinx, error: Exception | None) -> None:
    if error is None:
        shutil.copy(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app: Sphinx) -> None:
    app.connect("source-read", append_navigation)
    app.connect("build-finished", copy_index_page)
