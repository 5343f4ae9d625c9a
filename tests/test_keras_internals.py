"""Each private Keras API that the package uses behaves as the package expects."""

import keras
import numpy as np

from keras_asni import _keras_internals as internals
from tests.support import require_backend


def test_get_sublayers_finds_direct_and_nested_layers():
    dense = keras.layers.Dense(1)
    inner = keras.layers.TimeDistributed(dense)
    outer = keras.layers.TimeDistributed(inner)
    assert internals.get_sublayers(outer, recursive=False) == [inner]
    assert internals.get_sublayers(outer, recursive=True) == [inner, dense]


def test_is_in_stateless_scope_is_true_only_inside_one():
    with keras.StatelessScope():
        assert internals.is_in_stateless_scope()
    assert not internals.is_in_stateless_scope()


def test_get_compile_arguments_returns_the_original_objects():
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    assert internals.get_compile_arguments(model) is None
    loss = keras.losses.Huber()
    model.compile("sgd", loss)
    assert internals.get_compile_arguments(model)["loss"] is loss


def test_get_graph_nodes_lists_operations_from_output_to_input():
    inputs, first, second = keras.Input((2,)), keras.layers.Dense(2), keras.layers.Dense(1)
    nodes = internals.get_graph_nodes(keras.Model(inputs, second(first(inputs))))
    assert [node.operation for node in nodes[:2]] == [second, first]
    assert nodes[1].arguments.args[0] is inputs


def test_get_metric_mode_distinguishes_scores_from_errors():
    assert internals.get_metric_mode(keras.metrics.AUC()) == "max"
    assert internals.get_metric_mode(keras.metrics.MeanSquaredError()) == "min"
    assert internals.get_metric_mode(keras.metrics.Mean()) is None


@require_backend("jax")
def test_is_held_by_trainer_is_true_only_during_fit():
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    kernel, observed = model.weights[0], []

    class Observer(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            observed.append(internals.is_held_by_trainer(kernel))

    model.fit(np.ones((4, 2)), np.ones(4), batch_size=2, callbacks=[Observer()], verbose=0)
    assert observed == [True, True]
    assert not internals.is_held_by_trainer(kernel)


def test_get_producer_returns_the_operation_and_its_inputs():
    dense, first, second = keras.layers.Dense(1), keras.Input((2,)), keras.Input((2,))
    dense(first)
    producer, (producer_input,) = internals.get_producer(dense(second))
    assert producer is dense
    assert producer_input is second
    assert internals.get_producer(keras.KerasTensor((1,))) == (None, [])


def test_enclosing_layers_are_visible_while_building_and_while_calling():
    observed = {}

    def record_context(x):
        observed[internals.is_tracing_shapes()] = internals.get_enclosing_layers()
        return inner_dense(x)

    class Parent(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = inner_dense

        def call(self, x):
            return record_context(x)

    inner_dense = keras.layers.Dense(1)
    model = Parent()
    model(np.ones((1, 2), "float32"))
    assert observed == {True: [model], False: [model]}
    assert internals.get_enclosing_layers() == []


def test_disable_rematerialization_removes_the_wrapper():
    with keras.RematScope(mode="full"):
        dense = keras.layers.Dense(1)
    assert internals.is_rematerialized(dense)
    assert dense.rematerialized_call(abs) is not abs
    internals.disable_rematerialization(dense)
    assert not internals.is_rematerialized(dense)
    assert dense.rematerialized_call(abs) is abs


def test_find_train_step_arguments_returns_the_model_and_its_batch():
    observed = []

    def record_arguments(x):
        observed.append(internals.find_train_step_arguments())
        return x

    recorder = keras.layers.Lambda(record_arguments, output_shape=(2,))
    model = keras.Sequential([keras.Input((2,)), recorder, keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.train_on_batch(np.ones((4, 2)), np.ones((4, 1)), np.ones(4))
    actual_model, batch = observed[-1]
    assert actual_model is model
    assert [tuple(tensor.shape) for tensor in batch] == [(4, 2), (4, 1), (4,)]
    assert internals.find_train_step_arguments() is None
