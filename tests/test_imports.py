"""Importing the package costs no more than importing Keras."""

from tests.support import require_backend, run_python


def test_package_imports_only_keras_and_numpy():
    run_python("""
        import os, sys, keras
        environment = dict(os.environ)
        before = {name.partition(".")[0] for name in sys.modules} | sys.stdlib_module_names
        import keras_asni
        assert {name.partition(".")[0] for name in sys.modules} - before == {"keras_asni"}
        assert os.environ == environment
        assert "keras_asni.comparison" not in sys.modules
    """)


@require_backend("jax", "torch")
def test_layers_and_compare_work_without_tensorflow():
    run_python("""
        import sys
        sys.modules["tensorflow"] = None  # Makes any import of it fail.
        import keras, numpy as np
        from keras_asni import compare
        from tests.layers.cases import create_batch, create_all_layers

        for layer in create_all_layers(0.5):
            layer(create_batch(8), training=True)
        model = keras.Sequential([keras.layers.Dropout(0.5), keras.layers.Dense(3)])
        model.compile("sgd", "mse")
        x = create_batch(24)
        assert len(compare(model, x, x, epochs=1, seeds=1, lams=[0.1]).runs) == 8
    """)
