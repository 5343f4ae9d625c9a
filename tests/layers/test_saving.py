"""Saving and cloning preserve the covariance and the current lam."""

import copy
import importlib.util
import json
import pickle
import zipfile

import keras
import numpy as np
import pytest
from keras import layers, ops

from keras_asni import ASNI, SNI, covariances
from tests.layers.cases import SHAPE, create_all_layers, create_batch
from tests.support import BACKEND, ROOT, run_python, sample_normal, to_numpy

LARGE_FACTOR = sample_normal(12, 5000) / 70


def create_model_with_all_layers():
    noise_layers = [
        *create_all_layers(0.1, seed=3),
        SNI(0.1, covariances.LowRank(LARGE_FACTOR), seed=3),
    ]
    noise_layers.append(keras.Sequential([SNI(0.1, covariances.LowRank(2 * LARGE_FACTOR), seed=3)]))
    inputs = keras.Input(SHAPE)
    model = keras.Model(inputs, ops.stack([noise(inputs) for noise in noise_layers]))
    noise_layers[0].lam = 0.7
    return model


def predict_with_noise(model):
    return to_numpy(model(create_batch(8), training=True))


def save_and_load(model, directory):
    model.save(directory / "model.keras")
    return keras.saving.load_model(directory / "model.keras")


@pytest.mark.parametrize(
    "copy_model",
    [
        save_and_load,
        lambda model, _: keras.models.clone_model(model),
        lambda model, _: keras.models.clone_model(model, recursive=True),
        lambda model, _: keras.Model.from_config(copy.deepcopy(model.get_config())),
        lambda model, _: pickle.loads(pickle.dumps(model)),
        lambda model, directory: keras.models.clone_model(
            save_and_load(save_and_load(model, directory), directory)
        ),
    ],
    ids=["keras-file", "clone", "recursive-clone", "config", "pickle", "clone-of-loaded"],
)
def test_copy_draws_the_same_noise(copy_model, tmp_path):
    model = create_model_with_all_layers()
    np.testing.assert_array_equal(
        predict_with_noise(copy_model(model, tmp_path)), predict_with_noise(model)
    )


@keras.saving.register_keras_serializable(package="tests")
class Subclassed(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        factor = np.random.default_rng().normal(size=(12, 2))  # Differs in each instance.
        self.noise_layers = [ASNI(0.1, seed=1), SNI(0.1, covariances.LowRank(factor), seed=2)]

    def build(self, shape):
        for noise in self.noise_layers:
            noise.build(shape)

    def call(self, x, training=False):
        return self.noise_layers[1](self.noise_layers[0](x))


def test_subclassed_model_keeps_its_current_lam_and_covariance(tmp_path):
    model = Subclassed()
    model(create_batch(8))
    for noise in model.noise_layers:
        noise.lam = 0.7
    np.testing.assert_array_equal(
        predict_with_noise(save_and_load(model, tmp_path)), predict_with_noise(model)
    )


def test_large_covariances_are_stored_as_arrays(tmp_path):
    save_and_load(
        keras.Sequential([keras.Input(SHAPE), SNI(0.1, covariances.LowRank(LARGE_FACTOR))]),
        tmp_path,
    )
    sizes = {f.filename: f.file_size for f in zipfile.ZipFile(tmp_path / "model.keras").filelist}
    assert sizes["config.json"] < 4000
    assert sizes["assets/layers/sni/covariance.npy"] > LARGE_FACTOR.nbytes


def test_layer_without_its_covariance_array_raises(tmp_path):
    config = SNI(0.1, covariances.LowRank(LARGE_FACTOR)).get_config()
    layer = SNI.from_config(json.loads(json.dumps(config)))
    model = keras.Sequential([keras.Input(SHAPE), layer])
    for use_model in (
        predict_with_noise,
        lambda m: predict_with_noise(keras.models.clone_model(m)),
        lambda m: save_and_load(m, tmp_path),
    ):
        with pytest.raises(RuntimeError, match="lost its covariance"):
            use_model(model)


def test_loading_in_a_new_process_on_another_backend(tmp_path):
    others = [b for b in ("jax", "torch", "tensorflow") if b != BACKEND]
    backend = next((b for b in others if importlib.util.find_spec(b)), BACKEND)
    model = create_model_with_all_layers()
    model.save(tmp_path / "model.keras")
    code = """
        import json, sys, keras, keras_asni, numpy as np
        model = keras.saving.load_model(sys.argv[1])
        x = np.random.default_rng(0).normal(size=(8, 4, 3))
        moved = np.abs(keras.ops.convert_to_numpy(model(x, training=True)) - x).max(axis=(1, 2, 3))
        assert (moved > 1e-3).all()
        print(json.dumps([l.get_config() for l in model._flatten_layers() if hasattr(l, "lam")]))
    """
    actual = run_python(code, tmp_path / "model.keras", KERAS_BACKEND=backend)
    expected = [layer.get_config() for layer in model._flatten_layers() if hasattr(layer, "lam")]

    def parse_settings(configs):
        return [{**config, "dtype": None} for config in json.loads(configs)]

    assert parse_settings(actual) == parse_settings(json.dumps(expected))


def load_fixture(file_name):
    return keras.saving.load_model(ROOT / "tests/fixtures" / file_name)


@pytest.mark.parametrize("file_name", ["model-0.1.keras", "noise-layers-c741e19.keras"])
def test_stored_model_loads_with_its_settings_and_predictions(file_name):
    model = load_fixture(file_name)
    asni = model.get_layer("asni")
    assert (asni.lam, asni.normalize, asni.shrinkage, asni.axis) == (0.25, True, 0.5, -1)
    position, channel = np.divmod(np.arange(20), 4)
    for name, expected in {
        "identity": np.eye(20),
        "constant": np.ones((20, 20)),
        "diagonal": np.diag(np.arange(20.0)),
        "matrix": np.eye(20) + 1,
        "groups": position[:, None] == position,
        "channels": channel[:, None] == channel,
        "spatial": np.exp(-((position[:, None] - position) ** 2) / 8),
    }.items():
        actual = model.get_layer(name).covariance.matrix((5, 4))
        np.testing.assert_allclose(actual, expected, atol=1e-4, err_msg=name)
    x = sample_normal(8, 5, 4)
    np.testing.assert_allclose(to_numpy(model(x)), 2 * x, rtol=1e-5)
    assert not np.allclose(to_numpy(model(x, training=True)), 2 * x)


def test_stored_adaptive_layers_load_with_their_settings():
    model = load_fixture("noise-layers-c741e19.keras")
    for name, expected in {
        "asni_shared": {"lam": 0.1, "shared": True, "seed": None},
        "additive": {"lam": 0.75, "shrinkage": 0.75, "seed": 2, "axis": None},
        "additive_unshrunk": {"lam": 0.2, "shrinkage": 0, "independent": True, "axis": (1,)},
    }.items():
        assert expected.items() <= model.get_layer(name).get_config().items()
    assert int(to_numpy(model.optimizer.iterations.value)) == 1


@pytest.mark.parametrize("suffix", [None, "weights.h5", "keras"])
def test_weights_transfer_to_and_from_a_dropout_model(suffix, tmp_path):
    def create_model(first, second):
        stack = [layers.Dense(3), first, layers.BatchNormalization(), second, layers.Dense(2)]
        return keras.Sequential([keras.Input(SHAPE), *stack])

    def create_dropout_model():
        return create_model(layers.Dropout(0.5), layers.Dropout(0.5))

    def create_noise_model():
        return create_model(ASNI(0.3), SNI(0.3, covariances.LowRank(LARGE_FACTOR)))

    for source, target in [
        (create_dropout_model(), create_noise_model()),
        (create_noise_model(), create_dropout_model()),
    ]:
        config = target.to_json()
        if suffix is None:
            target.set_weights(source.get_weights())
        else:
            path = tmp_path / f"model.{suffix}"
            (source.save if suffix == "keras" else source.save_weights)(path)
            target.load_weights(path)
        np.testing.assert_array_equal(
            to_numpy(target(create_batch(8))), to_numpy(source(create_batch(8)))
        )
        assert target.to_json() == config


def test_loaded_model_without_a_seed_does_not_replay_its_noise(tmp_path):
    model = keras.Sequential([keras.Input(SHAPE), ASNI(0.5)])
    assert not np.allclose(
        predict_with_noise(model), predict_with_noise(save_and_load(model, tmp_path))
    )
