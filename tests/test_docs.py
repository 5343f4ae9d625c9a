"""The examples in the docs and the docstrings run."""

import doctest
import importlib
import pkgutil
import re

import keras
import pytest
from sklearn.base import BaseEstimator

import keras_asni
from tests.support import ROOT, require_backend

EXAMPLES = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.S))
}
SLOW_PAGES = ("README.md", "compare.md")


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[require_backend("tensorflow")] * (page in SLOW_PAGES))
        for page in EXAMPLES
    ],
)
def test_page_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    exec("\n".join(EXAMPLES[page]), namespace)
    assert isinstance(namespace["model"], keras.Model | BaseEstimator)


def test_docstring_examples():
    names = [module.name for module in pkgutil.walk_packages(keras_asni.__path__, "keras_asni.")]
    if keras.backend.backend() != "torch":  # PyTorch may not be installed.
        names = [name for name in names if "_namespaces.pytorch" not in name]
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0
