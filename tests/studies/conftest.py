import pytest

from keras_asni.studies._datasets.images import load_images


@pytest.fixture
def data_directory(tmp_path, monkeypatch):
    """An empty directory in place of every download cache."""
    for variable in ("TFDS_DATA_DIR", "SCIKIT_LEARN_DATA", "KERAS_HOME"):
        monkeypatch.setenv(variable, str(tmp_path))
    load_images.cache_clear()
    yield tmp_path
    load_images.cache_clear()
