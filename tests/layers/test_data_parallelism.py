"""Data parallelism, each test in processes of its own since devices are set up once."""

import json
import socket

import numpy as np

from tests.support import require_backend, run_python, start_python, wait_for_output


@require_backend("tensorflow")
def test_mirrored_replicas_draw_their_own_noise_from_their_own_rows():
    run_python("""
        import tensorflow as tf
        cpu = tf.config.list_physical_devices("CPU")[0]
        logical_devices = [tf.config.LogicalDeviceConfiguration()] * 2
        tf.config.set_logical_device_configuration(cpu, logical_devices)
        import keras, numpy as np
        from keras_asni import ASNI
        from tests.layers.cases import create_batch, create_representative_layers

        strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
        with strategy.scope():
            noise_layers = create_representative_layers(0.01, seed=1)
            model = keras.Sequential([keras.Input((4, 3)), keras.layers.Dense(3), *noise_layers])
            model.compile("adam", "mse")

        def run_per_replica(step):
            return strategy.experimental_local_results(tf.function(lambda: strategy.run(step))())

        x = tf.constant(create_batch(24))
        first, second = run_per_replica(lambda: [noise(x, training=True) for noise in noise_layers])
        assert not any(np.allclose(a, b) for a, b in zip(first, second))

        def draw_noise_on_identical_rows():
            replica = tf.distribute.get_replica_context().replica_id_in_sync_group
            rows = tf.fill((8, 4, 3), 1.0 + tf.cast(replica, "float32"))
            return noise_layers[0](rows, training=True) - rows

        assert not np.any(run_per_replica(draw_noise_on_identical_rows))

        x = create_batch(81)
        losses = model.fit(x, x, batch_size=40, epochs=2, verbose=0).history["loss"]
        assert np.isfinite(losses).all()
        noise_layers[0].lam = 0
        assert not np.any(run_per_replica(lambda: noise_layers[0](x, training=True) - x))

        from keras_asni import MarginalizedDense

        with strategy.scope():
            layer = MarginalizedDense(1, lam=1.0, use_bias=False, kernel_initializer="ones")
            model = keras.Sequential([keras.Input((1,)), layer])
            model.compile(keras.optimizers.SGD(0.01), "mse")
        x, weights = np.arange(8.0)[:, None], np.arange(8.0) % 3
        model.fit(x, x, sample_weight=weights, verbose=0)  # Only the penalty has a gradient.
        assert np.isclose(layer.get_weights()[0], 1 - 0.02 * np.mean(weights * x.T**2))
    """)


WORKER_SCRIPT = """
    import json, keras, tensorflow as tf
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    from keras_asni import ASNI, SNI
    from tests.layers.cases import create_batch

    with strategy.scope():
        model = keras.Sequential(
            [keras.Input((4, 3)), keras.layers.Dense(3), ASNI(0.5, seed=1), SNI(0.5)]
        )
        optimizer = keras.optimizers.SGD(0.01)
        optimizer.build(model.trainable_variables)
    x, before = tf.constant(create_batch(24)), model.get_weights()[0].tolist()

    def run_step():
        with tf.GradientTape() as tape:
            y = model(x, training=True)
            loss = tf.reduce_mean(y * y)
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return y

    (y,) = strategy.experimental_local_results(tf.function(lambda: strategy.run(run_step))())
    print(json.dumps([y.numpy().tolist(), before, model.get_weights()[0].tolist()]))
"""


@require_backend("tensorflow")
def test_two_workers_draw_different_noise_and_keep_the_same_weights():
    with socket.socket() as a, socket.socket() as b:
        a.bind(("127.0.0.1", 0))
        b.bind(("127.0.0.1", 0))
        cluster = {"worker": [f"127.0.0.1:{s.getsockname()[1]}" for s in (a, b)]}
    configs = [{"cluster": cluster, "task": {"type": "worker", "index": i}} for i in range(2)]
    workers = [start_python(WORKER_SCRIPT, TF_CONFIG=json.dumps(config)) for config in configs]
    try:
        (y0, before, after0), (y1, _, after1) = (json.loads(wait_for_output(w)) for w in workers)
    finally:
        for worker in workers:
            worker.kill()
    assert not np.allclose(y0, y1)
    assert before != after0 == after1


@require_backend("jax")
def test_jax_data_parallel_trains_exactly_as_one_device_does():
    code = """
        import keras, numpy as np
        from tests.layers.cases import create_batch, create_representative_layers

        def train_kernel():
            keras.utils.set_random_seed(0)
            stack = [keras.layers.Dense(3), *create_representative_layers(0.01)]
            model = keras.Sequential([keras.Input((4, 3)), *stack])
            model.compile(keras.optimizers.SGD(1e-3), "mse")
            model.fit(create_batch(64), create_batch(64), batch_size=32, shuffle=False, verbose=0)
            return model.layers[0].kernel.value

        single_device = train_kernel()
        keras.distribution.set_distribution(keras.distribution.DataParallel())
        data_parallel = train_kernel()
        assert len(data_parallel.devices()) == 2
        np.testing.assert_allclose(data_parallel, single_device, atol=1e-5)
    """
    run_python(code, XLA_FLAGS="--xla_force_host_platform_device_count=2", JAX_PLATFORMS="cpu")
