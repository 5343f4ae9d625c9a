import gc
import os
import warnings
from contextlib import ExitStack

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ.setdefault("MPLBACKEND", "Agg")
# Compilation dominates the tests' time.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")  # A GPU's default has error 1e-3.

import keras
import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=20, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


def pytest_collection_finish():
    """Exclude the imported libraries' objects from garbage collection, which saves time."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def _set_seed():
    keras.utils.set_random_seed(0)


@pytest.fixture
def float64():
    """Let JAX and PyTorch compute in float64, as TensorFlow does by default."""
    with ExitStack() as cleanup:
        if keras.backend.backend() == "jax":
            import jax

            jax.config.update("jax_enable_x64", True)
            cleanup.callback(jax.config.update, "jax_enable_x64", False)
        if hasattr(keras.config, "x64_mode"):  # Keras 3.16 and later.
            cleanup.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", ".*x64_mode")  # About JAX's flag being set directly.
            cleanup.callback(keras.config.set_x64_mode, keras.config.x64_mode())
            keras.config.set_x64_mode("explicit_x64")
        yield


@pytest.fixture
def two_methods(monkeypatch):
    """Limit `compare` to one method with a constant `lam` and one with a variable `lam`."""
    from keras_asni.comparison import _methods

    methods = {name: _methods.METHODS[name] for name in ("dropout", "asni")}
    monkeypatch.setattr(_methods, "METHODS", methods)
