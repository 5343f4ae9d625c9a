"""Each layer's exports are run, and compared with `predict`."""

from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np
import pytest
from keras import layers, ops

from keras_asni import ASNI, SNI, AdditiveASNI, MarginalizedDense, covariances
from tests.layers.cases import FULL_RANK_MATRIX, LABELS, SHAPE, create_batch
from tests.layers.crf_cases import FEATURE_COUNT, create_case
from tests.support import BACKEND, require_backend, to_numpy

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


def load_saved_model(path):
    import tensorflow as tf

    loaded = tf.saved_model.load(path)
    return lambda x: loaded.serve(x)  # The closure keeps the variables of `loaded` alive.


def load_onnx(path):
    session = pytest.importorskip("onnxruntime").InferenceSession(path)
    return lambda x: session.run(None, {session.get_inputs()[0].name: x})[0]


def load_litert(path):
    import tensorflow as tf

    assert b"Flex" not in path.read_bytes()  # Only builtin operations.
    runner = tf.lite.Interpreter(str(path)).get_signature_runner()
    (input_name,) = runner.get_input_details()
    return lambda x: next(iter(runner(**{input_name: x}).values()))


def load_torch_program(path):
    import torch

    module = torch.export.load(path).module()
    return lambda x: to_numpy(module(ops.convert_to_tensor(x)))


class Format(NamedTuple):
    file_name: str
    load: Callable
    converters: dict[str, str]  # The module that each supported backend needs.


FORMATS = {
    "tf_saved_model": Format(
        "model", load_saved_model, {"tensorflow": "tensorflow", "jax": "tensorflow"}
    ),
    "onnx": Format(
        "model.onnx", load_onnx, {"tensorflow": "tf2onnx", "jax": "jax2onnx", "torch": "onnxscript"}
    ),
    "litert": Format(
        "model.tflite", load_litert, {"tensorflow": "tensorflow", "torch": "litert_torch"}
    ),
    "torch": Format("model.pt2", load_torch_program, {"torch": "keras.src.export.torch"}),
}
parametrize_formats = pytest.mark.parametrize(
    "format_name", [name for name in FORMATS if BACKEND in FORMATS[name].converters]
)


def export_and_load(model, format_name, input_shape, directory):
    """Return a function that runs the export of `model`."""
    file_name, load, converters = FORMATS[format_name]
    pytest.importorskip(converters[BACKEND])
    path, signature = directory / file_name, [keras.InputSpec("float32", input_shape)]
    model.export(str(path), format=format_name, input_signature=signature, verbose=False)
    return load(path)


def create_output_layer_model(input_shape):
    """Return a model that concatenates a CRF's path, its marginals, and 3 dense outputs."""
    inputs = keras.Input(batch_shape=input_shape)
    masked, crf = layers.Masking()(inputs), create_case().create_layer(lam=1.0)
    dense = MarginalizedDense(3, "softmax", lam=0.5, covariance="batch")
    outputs = [crf(masked), crf(masked, returns="marginals"), dense(masked)]
    model = keras.Model(inputs, ops.concatenate(outputs, axis=-1))
    model(create_case().padded)  # PyTorch exports only a model that has been called.
    return model


@parametrize_formats
def test_exported_noise_layers_match_predict_and_have_no_random_operation(format_name, tmp_path):
    noise_layers = [ASNI(0.5), AdditiveASNI(0.5, axis=-1), SNI(0.5, FULL_RANK_MATRIX)]
    noise_layers += [SNI(0.5, covariances.Groups(LABELS)), SNI(0.5, covariances.Spatial(2))]
    model = keras.Sequential([keras.Input(SHAPE), layers.Dense(3), *noise_layers, layers.Dense(2)])
    inputs = create_batch(8)
    model(inputs, training=True)
    run_export = export_and_load(model, format_name, inputs.shape, tmp_path)
    np.testing.assert_allclose(run_export(inputs), model.predict_on_batch(inputs), atol=1e-5)
    content = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()).lower()
    for name in (b"statelessrandom", b"randomnormal", b"threefry", b"aten.normal", b"aten.rand"):
        assert name not in content


@parametrize_formats
@pytest.mark.parametrize("step_count", [4] if BACKEND == "torch" else [4, None])
def test_exported_output_layers_match_predict_and_enumeration(format_name, step_count, tmp_path):
    batch_size = 6 if BACKEND == "torch" and format_name != "onnx" else None
    input_shape = (batch_size, step_count, FEATURE_COUNT)
    model = create_output_layer_model(input_shape)
    run_export = export_and_load(model, format_name, input_shape, tmp_path)
    for scale in (1, 200):  # The larger scores need the log-space branch.
        case = create_case(scale=scale)
        actual = np.asarray(run_export(case.padded))
        np.testing.assert_allclose(actual, model.predict_on_batch(case.padded), atol=1e-4)
        expected = np.concatenate([case.compute_best_path(), case.compute_marginals()], axis=-1)
        np.testing.assert_allclose(actual[..., :-3], expected, atol=1e-4)
    resized = create_case().padded[: batch_size or 2, : step_count or 1].copy()
    np.testing.assert_allclose(run_export(resized), model.predict_on_batch(resized), atol=1e-4)


@require_backend("torch")
def test_variable_length_export_from_pytorch_is_rejected(tmp_path):
    input_shape = (None, None, FEATURE_COUNT)
    with pytest.raises(ValueError, match="sequence length must be static"):
        export_and_load(create_output_layer_model(input_shape), "onnx", input_shape, tmp_path)
