"""Under nbval, each notebook runs in an empty directory, after its notebook fixture."""

import importlib.util
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.once)  # A notebook has no syntax for markers.


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if not importlib.util.find_spec("tensorflow_datasets"):
        pytest.skip("the notebooks need the data extra")
    if item.cell_num == 0:
        prelude = [
            f"import os, sys, tempfile; sys.path.insert(0, {str(ROOT)!r})",
            "_directory = tempfile.TemporaryDirectory(); os.chdir(_directory.name)",
            "os.environ['TFDS_DATA_DIR'] = os.environ['SCIKIT_LEARN_DATA'] = _directory.name",
            "os.environ['KERAS_HOME'] = _directory.name",
            f"import tests.notebook_fixtures.{item.path.stem}",
        ]
        item.cell.source = "\n".join([*prelude, item.cell.source])
