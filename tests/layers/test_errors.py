"""Invalid arguments and inputs raise an error that names the cause."""

import keras
import numpy as np
import pytest

from keras_asni import ASNI, SNI, AdditiveASNI, covariances
from tests.support import BACKEND, require_backend, sample_normal

parametrize_layer_classes = pytest.mark.parametrize("create_layer", [ASNI, SNI, AdditiveASNI])


@parametrize_layer_classes
@pytest.mark.parametrize("lam", [-0.1, np.nan, np.inf, "0.1", None, True])
def test_invalid_lam_raises(create_layer, lam):
    with pytest.raises((ValueError, TypeError), match="`lam` must be"):
        create_layer(lam)
    layer = create_layer(0.5)
    with pytest.raises((ValueError, TypeError), match="`lam` must be"):
        layer.lam = lam
    assert layer.lam == 0.5


@parametrize_layer_classes
def test_lam_accepts_numpy_scalars_and_schedule_values(create_layer):
    layer = create_layer(np.float32(0.5))
    layer.lam = keras.optimizers.schedules.CosineDecay(layer.lam, 10)(5)
    assert layer.get_config()["lam"] == pytest.approx(0.25)


@parametrize_layer_classes
@pytest.mark.parametrize("axis", [0, 3, -3, -4, (1, -2), (0, 1), (), 1.0, "last"])
def test_invalid_axis_raises(create_layer, axis):
    with pytest.raises((ValueError, TypeError), match="`axis`"):
        create_layer(0.1, axis=axis).build((None, 4, 3))


@pytest.mark.parametrize(
    ("create_layer", "error_pattern"),
    [
        (lambda: ASNI(0.1, shrinkage=1.5), "`shrinkage` must be"),
        (lambda: AdditiveASNI(0.1, shrinkage=-0.5), "`shrinkage` must be"),
        (lambda: ASNI(0.1, seed=0.5), "`seed` must be"),
        (lambda: ASNI(0.1, shared=True, independent=True), "both"),
        (lambda: SNI(0.1, [[1, 1], [0, 1]]), "symmetric"),
        (lambda: SNI(0.1, [[1, 2], [2, 1]]), "indefinite"),
        (lambda: SNI(0.1, covariances.Constant), "an instance"),
        (lambda: SNI(0.1, covariances.Spatial(2), axis=-1), "`axis` must be None"),
        (lambda: SNI(0.1, np.eye(3))(keras.Input((4, 3))), "wrong size: 3 units.*has 12"),
        (lambda: SNI(0.1, np.eye(3))(keras.Input((None, 3))), "unknown size.*axis=-1"),
    ],
)
def test_invalid_arguments_raise(create_layer, error_pattern):
    with pytest.raises((ValueError, TypeError), match=error_pattern):
        create_layer()


def test_built_layer_refuses_an_input_of_another_size():
    layer = SNI(0.1, np.eye(4))
    layer(sample_normal(8, 4))
    with pytest.raises(ValueError, match="wrong size"):
        layer(sample_normal(8, 1), training=True)


@pytest.mark.parametrize("create_layer", [ASNI, AdditiveASNI])
def test_too_many_independent_draws_are_refused_before_allocating(create_layer):
    with pytest.raises(ValueError, match="at most 16384 samples"):
        create_layer(0.1, axis=-1, independent=True)(sample_normal(1000, 1000, 2), training=True)


@require_backend("tensorflow")
def test_too_many_independent_draws_raise_at_dynamic_batch_size():
    import tensorflow as tf

    layer = ASNI(0.1, independent=True)
    step = tf.function(
        lambda x: layer(x, training=True), input_signature=[tf.TensorSpec((None, 2))]
    )
    assert step(sample_normal(8, 2)).shape == (8, 2)
    with pytest.raises(tf.errors.InvalidArgumentError, match="at most 16384 samples"):
        step(sample_normal(16385, 2))


@parametrize_layer_classes
def test_integer_inputs_raise(create_layer):
    with pytest.raises(TypeError, match="not integer"):
        create_layer(0.1)(np.ones((8, 4), "int32"), training=True)


@parametrize_layer_classes
def test_sparse_inputs_raise(create_layer):
    x = sample_normal(8, 4)
    if BACKEND == "tensorflow":
        import tensorflow as tf

        x = tf.sparse.from_dense(x)
    elif BACKEND == "jax":
        from jax.experimental import sparse

        x = sparse.BCOO.fromdense(x)
    else:
        x = keras.ops.convert_to_tensor(x).to_sparse()
    with pytest.raises(TypeError, match="sparse inputs"):
        create_layer(0.1)(x, training=True)


@require_backend("tensorflow")
@parametrize_layer_classes
def test_ragged_inputs_raise(create_layer):
    import tensorflow as tf

    with pytest.raises(TypeError, match="ragged inputs"):
        create_layer(0.1)(tf.ragged.constant([[1.0, 2.0], [3.0]]), training=True)
