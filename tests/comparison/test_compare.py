"""`compare` from end to end."""

import json
import random
from functools import partial

import joblib
import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder

from keras_asni import ASNI, SNI, MarginalizedDense, SemiSupervisedModel
from keras_asni.comparison import _runs, load_records
from keras_asni.comparison._tuning import PlannedRun, Setting
from tests.comparison.small_task import (
    BUILTIN_METHODS,
    X,
    Y,
    build_dropout_model,
    build_model,
    get_test_losses,
    run_comparison,
)
from tests.support import require_backend, sample_normal

VALIDATION, TEST = (X[:20] + 0.1, Y[:20]), (X[:37] - 0.1, Y[:37])
HELD_OUT = {"validation_data": VALIDATION, "test_data": TEST}


def test_compiled_model_is_compared_and_not_modified(capsys, tmp_path):
    model = build_dropout_model()
    weights, config, state = model.get_weights(), model.to_json(), random.getstate()
    options = {"lams": [0.1, 0.5], "seeds": 3, "search_seeds": 2, "epochs": 8, "verbose": True}
    options |= {"only": BUILTIN_METHODS, "methods": {"sni": partial(SNI, shared=True)}}
    result = run_comparison(model, **HELD_OUT, **options)

    assert f"{len(result.runs)}/{len(result.runs)}" in capsys.readouterr().err
    summary = result.summary()
    assert list(summary.index) == [
        *("none", "original", "dropout", "gaussian", "asni", "additive", "sni"),
        *("input_dropout", "input_additive", "weight_decay", "combined"),
    ]
    assert result.sites == ["input", "site"]
    assert (summary["score"] > 0.8).all()
    assert len(set(get_test_losses(result))) == len(result.runs)
    assert random.getstate() == state
    assert model.to_json() == config
    assert not model.optimizer.built
    keras.tree.map_structure(np.testing.assert_array_equal, model.get_weights(), weights)

    winner = result.best_model()
    loss = winner.evaluate(*TEST, batch_size=16, verbose=0)[0]
    recorded_losses = get_test_losses(result)[result.runs["method"] == result.winner]
    assert np.isclose(recorded_losses, loss, rtol=1e-5).sum() == 1
    winner.save(tmp_path / "winner.keras")
    loaded = keras.saving.load_model(tmp_path / "winner.keras")
    assert loaded.fit(X, Y, verbose=0).history["accuracy"][0] > 0.7


def test_small_data_is_cross_validated_and_refitted():
    model = build_model(lambda: layers.Dropout(0.99, name="site"))
    result = run_comparison(model, seeds=4, epochs=6, lams=[0.01])
    assert [record["examples"]["test"] for record in result.records] == [24] * 12
    assert result.recommendation.startswith("Use none: remove `site` (test accuracy gains +0.")
    assert int(result.best_model(refit=True).optimizer.iterations.numpy()) == 6 * 96 // 16


@pytest.mark.parametrize(
    "get_model", [lambda: build_model, build_dropout_model], ids=["builder", "model"]
)
def test_model_cache_changes_no_result(get_model, monkeypatch):
    model, options = get_model(), {"seeds": 2, "lams": [0.1, 1], "only": ["asni", "weight_decay"]}
    result, execute_run = run_comparison(model, **options), _runs.execute_run
    reused = dict(zip(result.runs.itertuples(), result.records, strict=True))
    last_runs = set(result.runs.groupby("method").tail(1).itertuples())

    def execute_last_runs_uncached(experiment, fold, run):
        _runs.clear_cache()
        key = run.setting.method, run.setting.lam, run.seed
        (row,) = (k for k, r in reused.items() if (r["method"], r["lam"], r["seed"]) == key)
        return execute_run(experiment, fold, run) if row.Index in indices else reused[row]

    indices = {row.Index for row in last_runs if row.lam > 0}
    monkeypatch.setattr(_runs, "execute_run", execute_last_runs_uncached)
    uncached = run_comparison(model, **options)
    np.testing.assert_allclose(get_test_losses(result), get_test_losses(uncached), rtol=1e-4)


def test_runs_of_one_seed_share_weights_and_batches():
    methods = {"nested": lambda lam: keras.Sequential([ASNI(lam)])}
    only = ["gaussian", "input_additive", "weight_decay"]
    result = run_comparison(seeds=2, lams=[1e-12], only=only, methods=methods)
    table = result.runs.assign(loss=get_test_losses(result)).pivot(
        index="method", columns="seed", values="loss"
    )
    np.testing.assert_allclose(table, table.iloc[[0] * 5], rtol=1e-4)
    assert abs(table[0] - table[1]).min() > 1e-3


def test_scores_equal_those_of_fit_and_evaluate():
    model, weight = build_dropout_model(), np.linspace(0, 2, len(X))

    def create_options():
        schedule = keras.callbacks.LearningRateScheduler(lambda epoch: 0.05 / (1 + epoch))
        stop = keras.callbacks.EarlyStopping("val_loss", min_delta=9, patience=2)
        return {"epochs": 9, "batch_size": 20, "shuffle": False, "callbacks": [schedule, stop]}

    # Without callbacks, `compare` uses its own loop and not `fit`.
    for weighting in (
        {"class_weight": {0: 1.0, 1: 5.0}, "callbacks": []},
        {"sample_weight": weight},
    ):
        record = run_comparison(model, only=(), **HELD_OUT, **create_options() | weighting).records[
            0
        ]
        reference = build_model(layers.Identity)
        reference.set_weights(model.get_weights())
        options = {"validation_data": VALIDATION, "verbose": 0, **create_options(), **weighting}
        history = reference.fit(X, Y, **options).history
        assert record["history"]["loss"] == pytest.approx(history["loss"], rel=1e-4)
        for name, data in {"validation": VALIDATION, "test": TEST}.items():
            expected = reference.evaluate(*data, batch_size=20, verbose=0, return_dict=True)
            assert record[name] == pytest.approx(expected, rel=1e-4)


@pytest.mark.once
def test_regression_with_multiple_inputs():
    def build_two_input_model():
        inputs = {"a": keras.Input((2,), name="a"), "b": keras.Input((4,), name="b")}
        x = layers.GaussianDropout(0.2)(layers.Concatenate()([inputs["a"], inputs["b"]]))
        model = keras.Model(inputs, layers.Dense(1)(x))
        model.compile(keras.optimizers.SGD(0.1), "mse", metrics=["mae"])
        return model

    x = {"b": pd.DataFrame(X[:, 2:]), "a": X[:, :2]}
    result = run_comparison(
        build_two_input_model,
        x,
        pd.Series(X.sum(axis=1)),
        epochs=6,
        lams=[1.0],
        seeds=2,
        only=["input_dropout"],
    )
    assert result.winner == "none"
    assert (result.summary()["gain"].drop("none") < 0).all()


@require_backend("tensorflow")
def test_text_model_keeps_its_vocabulary():
    texts = [
        f"{'good' if label else 'bad'} film {'indeed ' * (i % 3)}" for i, label in enumerate(Y)
    ]
    vectorize = layers.TextVectorization()
    vectorize.adapt(texts)
    stack = [vectorize, layers.Embedding(8, 4, mask_zero=True), layers.Dropout(0.2)]
    stack += [layers.GlobalAveragePooling1D(), layers.Dense(1, "sigmoid")]
    model = keras.Sequential([keras.Input((), dtype="string"), *stack])
    model.compile(keras.optimizers.Adam(0.1), "binary_crossentropy", metrics=["accuracy"])
    assert (run_comparison(model, texts, Y, epochs=5).summary()["score"] == 1).all()


@pytest.mark.once
def test_diverged_run_is_reported():
    def build_linear_model(noise):
        model = keras.Sequential([keras.Input((6,)), noise(), layers.Dense(1)])
        model.compile("sgd", "mse")
        return model

    lams = {"dropout": [0.1, 1], "gaussian": [0.1, 1], "asni": [0.01, 1e30]}
    only = ["asni", "additive"]
    result = run_comparison(build_linear_model, y=X[:, 0], lams=lams, epochs=3, only=only)
    assert result.summary().loc["asni", ["lam", "diverged"]].tolist() == [0.01, 1]
    assert result.runs.query("method == 'additive'")["lam"].isin(lams["dropout"]).sum() == 2
    assert "asni diverged in 1 of 2 runs, at lam = 1e+30" in result.verdict()


def test_subclassed_model_works_through_a_builder_and_resumes_by_score_name(tmp_path, monkeypatch):
    class Net(keras.Model):
        def __init__(self, noise):
            super().__init__()
            self.noise, self.head = noise(), layers.Dense(1, "sigmoid")

        def call(self, x, training=False):
            return self.head(self.noise(x))

    def build_subclassed_model(noise):
        model = Net(noise)
        model.compile("adam", "binary_crossentropy", metrics=[keras.metrics.AUC()])
        return model

    result = run_comparison(build_subclassed_model, seeds=2, out=tmp_path)
    assert result.metric.startswith("auc")
    assert len(set(get_test_losses(result))) == 4

    for path in tmp_path.glob("runs/*.json"):  # Sorting puts "auc" before "loss".
        path.write_text(json.dumps(json.loads(path.read_text()), sort_keys=True))
    monkeypatch.setattr(_runs, "execute_run", lambda *_: pytest.fail("trained"))
    resumed = run_comparison(build_subclassed_model, seeds=2, out=tmp_path)
    assert resumed.metric != result.metric  # Keras numbers each new metric.
    pd.testing.assert_frame_equal(resumed.runs, result.runs)


def test_trained_model_is_flagged_after_a_new_compile():
    model, stop = build_dropout_model(), keras.callbacks.EarlyStopping("loss")
    model.fit(X, Y, callbacks=[stop], verbose=0)
    model.compile("adam", "sparse_categorical_crossentropy")
    assert "already trained" in run_comparison(model, callbacks=[stop], only=()).verdict()
    assert stop.model is model


@pytest.mark.once
def test_callbacks_get_a_directory_for_each_run(tmp_path):
    checkpoint = keras.callbacks.ModelCheckpoint(tmp_path / "{epoch}.keras")
    run_comparison(
        callbacks=[checkpoint, keras.callbacks.CSVLogger(tmp_path / "log.csv")], epochs=1
    )
    assert sorted(path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.*v")) == [
        "dropout-lam0.1-seed0/log.csv",
        "none-seed0/log.csv",
    ]
    model = keras.saving.load_model(tmp_path / "dropout-lam0.1-seed0" / "1.keras")
    assert model.layers[1].rate == pytest.approx(0.1 / 1.1)


@pytest.mark.once
def test_preprocessor_is_fitted_on_each_training_set():
    frame = pd.DataFrame({"value": X[:, 0], "color": ["rare", *np.where(Y[1:], "red", "blue")]})
    frame.loc[::5, "value"] = np.nan
    preprocessor = make_column_transformer(
        (SimpleImputer(), ["value"]), (OneHotEncoder(), ["color"])
    )
    model = keras.Sequential([keras.Input((4,)), layers.Dense(1, "sigmoid")])
    model.compile(keras.optimizers.SGD(1.0), "binary_crossentropy", metrics=["accuracy"])
    result = run_comparison(model, frame, preprocessor=preprocessor, cv=3, only=(), epochs=5)
    assert result.summary().at["none", "score"] > 0.9
    means = [
        result.best_preprocessor(refit).transformer["simpleimputer"].statistics_[0]
        for refit in (False, True)
    ]
    assert means[0] != pytest.approx(frame["value"].mean()) == means[1]


def test_unlabeled_rows_add_semi_supervised_methods(monkeypatch):
    fit, row_counts = SemiSupervisedModel.fit, []

    def count_unlabeled_rows(self, *args, **kwargs):
        row_counts.append(len(kwargs["x_unlabeled"]))
        return fit(self, *args, **kwargs)

    monkeypatch.setattr(SemiSupervisedModel, "fit", count_unlabeled_rows)
    x_unlabeled = np.concatenate([X, sample_normal(40, 6, seed=1)])
    result = run_comparison(x_unlabeled=x_unlabeled, only=["input_dropout"], seeds=2, epochs=6)
    assert list(result.summary().index) == ["none", "input_dropout", "semi_input_dropout"]
    assert set(row_counts) == {64 + 40}  # The 32 held-out rows are removed.
    assert result.records[-1]["history"]["penalty"][-1] > 0
    assert result.summary().at["semi_input_dropout", "score"] > 0.7
    assert "The unlabeled rows give no significant gain" in result.verdict()
    setting = Setting.from_lam("semi_input_dropout", 0.1)
    model, _ = result._trainer(PlannedRun(setting, 1), refit=False)
    history = result.records[-1]["history"]
    assert int(model.optimizer.iterations.numpy()) == 4 * len(history["loss"])
    assert isinstance(model.layers[0], layers.Dropout)


@pytest.mark.once
def test_marginalized_dense_is_a_site():
    def build_linear_model(head):
        model = keras.Sequential([keras.Input((6,)), head])
        model.compile("sgd", "sparse_categorical_crossentropy")
        return model

    model = build_linear_model(MarginalizedDense(2, "softmax", lam=5.0, name="head"))
    result = run_comparison(model, only=["dropout", "marginalized"], lams=[5.0])
    losses = dict(zip(result.runs["method"], get_test_losses(result), strict=True))
    assert result.sites == ["input", "head"]
    assert losses.pop("marginalized") == pytest.approx(losses["original"])
    assert len(set(losses.values())) == 3


@pytest.mark.once
def test_interrupted_comparison_resumes(tmp_path, monkeypatch):
    execute_run, executed, only = _runs.execute_run, [], ["dropout", "gaussian"]

    def interrupt_third_run(experiment, fold, run):
        if len(executed) == 2:
            executed.append("killed")
            raise KeyboardInterrupt
        executed.append(run.setting.method)
        return execute_run(experiment, fold, run)

    monkeypatch.setattr(_runs, "execute_run", interrupt_third_run)
    with pytest.raises(KeyboardInterrupt):
        run_comparison(out=tmp_path, only=only)
    assert len(load_records(tmp_path)) == 2
    resumed = run_comparison(out=tmp_path, only=only)
    assert executed == ["none", "dropout", "killed", "gaussian"]
    np.testing.assert_allclose(
        get_test_losses(resumed), get_test_losses(run_comparison(only=only)), rtol=1e-6
    )

    record = load_records(tmp_path)[0]
    assert (record["format"], record["seed"], record["settings"]["epochs"]) == (1, 0, 2)
    assert record["versions"]["keras"] == keras.__version__
    assert record["hardware"]["cores"] > 0


def test_worker_processes_give_the_same_results():
    model = build_dropout_model()
    np.testing.assert_allclose(
        get_test_losses(run_comparison(model, n_jobs=2)),
        get_test_losses(run_comparison(model)),
        rtol=1e-4,
    )


@require_backend("tensorflow")
def test_dask_cluster_gives_the_same_results(tmp_path):
    from distributed import Client

    cluster = {"n_workers": 1, "threads_per_worker": 2, "dashboard_address": None}
    with Client(host="127.0.0.1", **cluster), joblib.parallel_config(backend="dask"):
        result = run_comparison(n_jobs=-1, out=tmp_path)
    np.testing.assert_allclose(
        get_test_losses(result), get_test_losses(run_comparison()), rtol=1e-4
    )
    assert len(load_records(tmp_path)) == 2


@require_backend("tensorflow", "jax")
def test_dataset_gives_the_same_results_as_arrays():
    tf = pytest.importorskip("tensorflow")
    dataset = tf.data.Dataset.from_tensor_slices((X, Y)).batch(16)
    result = run_comparison(x=dataset, y=None, batch_size=None)
    np.testing.assert_array_equal(get_test_losses(result), get_test_losses(run_comparison()))


@require_backend("tensorflow", "jax")
def test_augmented_dataset_is_streamed():
    tf = pytest.importorskip("tensorflow")
    rng = tf.random.Generator.from_seed(0)
    dataset = tf.data.Dataset.from_tensor_slices((X, Y)).batch(16)
    augmented = dataset.map(lambda x, y: (x + 0.1 * rng.normal(tf.shape(x)), y))
    with pytest.raises(ValueError, match=r"random augmentation.*`test_data`"):
        run_comparison(x=augmented, y=None, validation_data=VALIDATION)
    with pytest.raises(ValueError, match="n_jobs=1"):
        run_comparison(x=augmented, y=None, n_jobs=2, **HELD_OUT)
    result = run_comparison(x=augmented, y=None, epochs=8, validation_data=dataset, test_data=TEST)
    assert (result.summary()["score"] > 0.8).all()


class _Batches(keras.utils.PyDataset):
    def __init__(self, noise_scale):
        super().__init__()
        self.rng, self.noise_scale = np.random.default_rng(0), noise_scale

    def __len__(self):
        return 6

    def __getitem__(self, index):
        rows = slice(16 * index, 16 * index + 16)
        return X[rows] + self.noise_scale * self.rng.normal(size=(16, 6)), Y[rows]


def _create_loader(noise_scale):
    torch = pytest.importorskip("torch")
    return torch.utils.data.DataLoader(_Batches(noise_scale), batch_size=None)


@pytest.mark.parametrize(
    "create_dataset", [_Batches, pytest.param(_create_loader, marks=require_backend("torch"))]
)
def test_python_datasets_are_read_or_streamed(create_dataset):
    options = {"y": None, "batch_size": None, "only": (), "epochs": 5}
    result = run_comparison(x=create_dataset(0), **options)
    assert result.records[0]["test"] == run_comparison(only=(), epochs=5).records[0]["test"]
    streams = {"x": create_dataset(0.1), "test_data": create_dataset(0.05)}
    result = run_comparison(**streams, validation_data=VALIDATION, **options)
    assert result.summary().at["none", "score"] > 0.8


def _build_with_custom_metric():
    model = build_dropout_model()
    model.compile("sgd", "sparse_categorical_crossentropy", metrics=[lambda y, p: p[:, 0]])
    return model


class _NoTraining(keras.Model):
    def __init__(self, noise):
        super().__init__()
        self.noise = noise()
        self.compile("sgd", "mse")

    def call(self, x):
        return self.noise(x)


@pytest.mark.parametrize(
    ("get_arguments", "message"),
    [
        (lambda: {"model": build_model(layers.Identity), "methods": {"sni": SNI}}, "no Dropout"),
        (lambda: {"model": lambda noise: build_dropout_model()}, r"never called `noise\(\)`"),
        (lambda: {"model": keras.Sequential([layers.Dropout(0.5)])}, "must be compiled"),
        (lambda: {"model": "mlp"}, "compiled Keras model or a builder"),
        (lambda: {"model": _NoTraining}, "needs a `training` argument"),
        (lambda: {"model": _build_with_custom_metric}, 'mode="max"'),
        (lambda: {"metric": "auc"}, "one of the model's.*accuracy"),
        (lambda: {"lams": {"asni": [0.1]}, "only": ["dropout", "asni"]}, "same size"),
        (lambda: {"lams": {"ansi": [0.1]}}, "names"),
        (lambda: {"lams": [0.1, -1]}, "non-negative"),
        (lambda: {"lams": 0.1}, "list of strengths"),
        (lambda: {"methods": {"mine": ASNI(0.1)}}, "function from lam"),
        (lambda: {"methods": {"mine": lambda lam: lam}}, "new layer"),
        (lambda: {"methods": {"none": ASNI}}, "cannot use the name"),
        (lambda: {"seeds": 0}, "`seeds`"),
        (lambda: {"search_seeds": 2}, "cannot exceed"),
        (lambda: {"epoch": 2}, "epoch"),
        (lambda: {"validation_split": 0.2}, "own split"),
        (lambda: {"callbacks": [keras.callbacks.BackupAndRestore("backup")]}, "Use `out`"),
        (lambda: {"y": Y[:-1]}, "number of rows"),
        (lambda: {"y": None}, "targets"),
        (lambda: {"x": X[:5], "y": Y[:5]}, "too few"),
        (lambda: {"x": np.where(np.arange(96)[:, None] == 7, np.nan, X)}, "NaN.*row 7"),
        (lambda: {"x": iter(X)}, "arrays, or be a tf.data.Dataset"),
        (
            lambda: {"x": pd.DataFrame({"a": X[:, 0], "b": "red"})},
            "`x` has a non-num.*preprocessor",
        ),
        (lambda: {"y": np.array(["no", "yes"])[Y]}, "`y` must hold numeric"),
        (lambda: {"y": Y + 1}, "`y` must hold class indices from 0 to 1.*Received: 2"),
        (lambda: {"y": np.eye(2)[Y]}, "`y` must hold class indices"),
        (lambda: {"test_data": (TEST[0], -TEST[1])}, "`test_data` must hold class indices"),
        (lambda: {"y": np.where(Y, np.nan, 0)}, "`y` has NaN"),
        (lambda: {"x_unlabeled": 50 * X}, "`x_unlabeled` is not on the scale"),
        (lambda: {"cv": 1}, "`cv`"),
        (lambda: {"cv": 3, "test_data": TEST}, "remove `test_data`"),
        (lambda: {"cv": 3, "search_seeds": 1}, "Remove `search_seeds`"),
        (lambda: {"groups": Y[:5]}, r"`groups` must have shape \(96,\)"),
        (lambda: {"groups": Y}, "2 distinct rows or `groups` are too few"),
        (lambda: {"sites": "site"}, "list of layer names"),
        (lambda: {"preprocessor": len}, "scikit-learn transformer"),
        (lambda: {"validation_data": TEST, "test_data": TEST}, "are identical"),
    ],
)
def test_invalid_arguments_fail_before_training(get_arguments, message, monkeypatch):
    monkeypatch.delattr(_runs, "execute_run")
    with pytest.raises((ValueError, TypeError), match=message):
        run_comparison(**get_arguments())


def test_unusable_output_directory_fails_before_training(tmp_path, monkeypatch):
    monkeypatch.delattr(_runs, "execute_run")
    (tmp_path / "file").touch()
    with pytest.raises(FileExistsError):
        run_comparison(out=tmp_path / "file")
