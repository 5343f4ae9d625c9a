"""Diagnostics against dense references and representations whose answer is known."""

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import layers

from keras_asni import ASNI, diagnostics
from tests.support import sample_normal, to_numpy

X = sample_normal(300, 4)


@given(st.integers(2, 30), st.integers(2, 30), st.integers(0, 3), st.floats(-30, 30))
def test_correlation_norm_is_the_dense_one_over_live_units(row_count, live_count, dead, exponent):
    x = sample_normal(row_count, live_count, seed=row_count).astype(float)
    padded = np.hstack([np.full((row_count, dead), 0.1), x * 10**exponent])
    expected = np.linalg.norm(np.corrcoef(x.T))
    assert diagnostics.correlation(padded) == pytest.approx((expected, dead, live_count + dead))


def test_correlation_of_many_units_of_maps_and_of_a_dead_layer():
    x = sample_normal(1100, 1200)
    assert diagnostics.correlation(x).norm == pytest.approx(np.linalg.norm(np.corrcoef(x.T)))
    copies = np.broadcast_to(X[:8, :1, None], (8, 1000, 1000))
    assert diagnostics.correlation(copies).norm == pytest.approx(10**6)
    assert diagnostics.correlation(np.zeros((5, 3))) == (0, 3, 3)


def test_sparsity_and_histogram():
    x = keras.ops.convert_to_tensor([[0.0, 0.05, 3.0, 0.0], [0.0, -0.05, 1.5, 1.0]])
    assert diagnostics.sparsity(x) == 3 / 8
    assert diagnostics.sparsity(x, tolerance=0.1) == 5 / 8
    np.testing.assert_array_equal(diagnostics.histogram(x, [-1, 1, 4])[0], [5 / 8, 3 / 8])


def test_class_and_cluster_silhouettes_differ_when_clusters_are_not_classes(tmp_path):
    blobs = np.arange(90) % 3
    x = 20 * np.eye(3)[blobs] + sample_normal(90, 3)
    matching = diagnostics.separation(x, np.eye(3)[blobs])
    unrelated = diagnostics.separation(x, np.array(["a", "b", r"$\c$"])[np.arange(90) // 30])
    assert matching.class_silhouette == pytest.approx(matching.cluster_silhouette)
    assert unrelated.class_silhouette < 0.05 < 0.7 < unrelated.cluster_silhouette
    unrelated.plot().savefig(tmp_path / "figure.png")


class Subclassed(keras.Model):
    def __init__(self, inner):
        super().__init__()
        self.inner, self.head = inner, layers.Dense(1)

    def call(self, x, training=False):
        return self.head(self.inner(x))


def create_network(wrap_inner=lambda inner: keras.Sequential([inner, layers.Dense(1)]), **options):
    keras.utils.set_random_seed(0)
    stack = [ASNI(0.5), layers.Dense(6, "relu", name="hidden")]
    inner = keras.Sequential([keras.Input((4,)), *stack])
    model = wrap_inner(inner)
    model.compile(keras.optimizers.SGD(0.05), "mse", **options)
    model(X)
    return model, inner


@pytest.mark.parametrize("arguments", [(), (Subclassed,)], ids=["nested", "subclassed"])
def test_activations_at_any_depth(arguments):
    model, inner = create_network(*arguments)
    actual = diagnostics.activations(model, "hidden", X)["hidden"]
    np.testing.assert_allclose(actual, to_numpy(inner(X)), atol=1e-6)


@pytest.mark.parametrize("steps_per_execution", [1, 2])
def test_monitor_reads_current_weights_and_does_not_affect_training(steps_per_execution):
    def train_network(*callbacks):
        model, inner = create_network(steps_per_execution=steps_per_execution)
        before = to_numpy(inner(X))
        model.fit(X, X[:, 0], batch_size=100, epochs=2, callbacks=list(callbacks), verbose=0)
        return before, to_numpy(inner(X))

    monitor = diagnostics.ActivationMonitor(["hidden"], X, every=3)
    before, after = train_network(monitor)
    np.testing.assert_array_equal(after, train_network()[1])
    frame = monitor.frame()
    assert frame["step"].tolist() == [0, 3, 6]
    for row, values in [(0, before), (2, after)]:
        assert frame["norm"][row] == pytest.approx(np.linalg.norm(np.corrcoef(values.T)), rel=1e-5)
        assert frame["sparsity"][row] == pytest.approx((values == 0).mean())


def test_monitor_subsamples_and_tolerates_divergence():
    monitor = diagnostics.ActivationMonitor("hidden", X[:20], every=1, max_points=4)
    model, _ = create_network()
    model.fit(X, X[:, 0], batch_size=10, callbacks=[monitor], verbose=0)
    assert monitor.frame()["step"].tolist() == [0, 8, 16, 24]
    model.set_weights([np.full_like(w, np.inf) for w in model.get_weights()])
    monitor.on_epoch_begin(0)
    monitor.on_train_batch_end(1)
    assert monitor.frame()["step"].tolist() == [0, 16, 32]


def create_model_with_shared_layer():
    dense, inputs = layers.Dense(4, name="twice"), keras.Input((4,))
    return keras.Model(inputs, dense(dense(inputs)))


@pytest.mark.parametrize(
    ("call", "error_pattern"),
    [
        (lambda: diagnostics.correlation(X[:1]), "at least 2 examples"),
        (lambda: diagnostics.sparsity(X * np.nan), "finite"),
        (lambda: diagnostics.separation(X, np.zeros(300)), "2 to 299 classes"),
        (lambda: diagnostics.separation(X, [0, 1]), "the 300 examples"),
        (lambda: diagnostics.separation(0 * X, np.arange(300) % 2), "all rows are equal"),
        (lambda: diagnostics.separation(np.broadcast_to(0, (10**6, 10**6)), []), "at most"),
        (
            lambda: diagnostics.activations(create_network()[0], "hiden", X),
            "0 layers named.*hidden",
        ),
        (
            lambda: diagnostics.activations(create_model_with_shared_layer(), "twice", X),
            "exactly once",
        ),
        (lambda: diagnostics.ActivationMonitor("hidden", X, every=0), "`every`"),
    ],
)
def test_invalid_input_raises(call, error_pattern):
    with pytest.raises(ValueError, match=error_pattern):
        call()
