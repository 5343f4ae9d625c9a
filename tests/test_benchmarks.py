"""Every benchmark runs at a very small size. No timing is asserted."""

import dataclasses
import importlib
import json
import math
import re
import sys
from functools import partial

import numpy as np
import pytest
from sklearn.datasets import make_classification

from benchmarks import __main__ as command
from benchmarks import (
    accuracy,
    estimator_defaults,
    ideas,
    layers,
    lbfgs,
    linear,
    semi_supervised,
    timing,
    training,
)
from keras_asni._trials.coordinate_search import SiteNoise
from keras_asni._trials.runner import TrialRunner
from keras_asni._trials.store import TrialStore
from keras_asni.comparison._data import Arrays, Splits
from keras_asni.studies import corpora, ner, pos
from keras_asni.studies.suite._tasks import TASKS
from tests.dataset_fixtures import images, texts
from tests.support import require_backend

pytestmark = [pytest.mark.once, require_backend("tensorflow")]

SENTENCES = [(["Ann", "left", f"Oslo{i % 3}"], ["PER", "O", "LOC"]) for i in range(12)]


@pytest.fixture(autouse=True)
def _small_sizes(monkeypatch):
    for module in (layers, semi_supervised, training):
        time_once = partial(timing.time_interleaved, round_count=1, min_seconds=0)
        monkeypatch.setattr(
            module, "time_interleaved", lambda steps, run=time_once, **_: run(steps)
        )
    splits = dict.fromkeys(["train", "dev", *(f"dev {genre}" for genre in pos.GENRES)], SENTENCES)
    for study in (ner, pos):
        monkeypatch.setattr(study, "read", lambda: splits)


def assert_numbers_are_finite(rows):
    text = str(list(rows))
    assert re.search(r"\d", text)
    assert not re.search(r"\b(nan|n/a)\b", text)


def run_main(module, monkeypatch, capsys, *arguments):
    monkeypatch.setattr(sys, "argv", [module.__name__, *arguments])
    module.main()
    return capsys.readouterr().out.splitlines()[2:]


@pytest.mark.parametrize("name", [n for n in command.TABLES if n not in ("sizes", "operations")])
@pytest.mark.usefixtures("two_methods")
def test_speed_table(name, monkeypatch):
    monkeypatch.setattr(layers, "INPUTS", [((32, 32, 64), -1, True)])
    monkeypatch.setattr(layers, "OPTION_SHAPES", [(4, 4, 4, 2)])
    monkeypatch.setattr(layers, "SCALING_SHAPE", (4, 4))
    monkeypatch.setattr(layers, "_measure_peak_memory", lambda shape, xla: math.prod(shape))
    monkeypatch.setattr(semi_supervised, "NETWORKS", {"linear": ((4,), 1, list)})
    for constant, value in {
        "HEAD_INPUT_SHAPES": [(4, 4)],
        "STEP_COUNT": 1,
    }.items():
        monkeypatch.setattr(training, constant, value)
    values = [value for *_, value in command.measure_cells([name], xla=False)]
    assert values
    assert all(0 < value < math.inf for value in values)


def test_command_prints_tables_and_saves_the_plot(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(layers, "SIZES_WIDTHS", [2])
    output = json.dumps(command.measure_cells(["sizes"], xla=False))
    monkeypatch.setattr(command.subprocess, "check_output", lambda *args, **kwargs: output)
    path = tmp_path / "speed.png"
    lines = run_main(command, monkeypatch, capsys, "--tables", "sizes", "--plot", str(path))
    assert sum(bool(re.fullmatch(r"\| 2 \|( [\d.]+ \|){4}", line)) for line in lines) == 2
    assert path.read_bytes().startswith(b"\x89PNG")


def test_diagnostics(monkeypatch, capsys):
    diagnostics = importlib.import_module("benchmarks.diagnostics")
    monkeypatch.setattr(diagnostics, "CORRELATION_SHAPES", [(30, 4)])
    monkeypatch.setattr(diagnostics, "SEPARATION_SHAPE", (12, 3))
    assert_numbers_are_finite(run_main(diagnostics, monkeypatch, capsys))


def test_accuracy(monkeypatch, capsys, tmp_path):
    pytest.importorskip("tensorflow_datasets")
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    images.store_mnist_in_tfds()
    monkeypatch.setattr(
        accuracy, "NETWORKS", {"a": (accuracy.build_batch_norm_model, 200, 1, [0.1])}
    )
    monkeypatch.setattr(accuracy, "SEED_COUNT", 1)
    monkeypatch.setattr(accuracy, "N_JOBS", 1)
    capsys.readouterr()
    assert_numbers_are_finite(run_main(accuracy, monkeypatch, capsys))


def test_ideas(monkeypatch):
    x = np.random.default_rng(0).normal(size=(70, 4)).astype("float32")
    split = Arrays(x, (x[:, 0] > 0).astype(int), None)
    options = {"step_count": 1, "trial_count": 1, "sites": ("input",)}
    task = dataclasses.replace(TASKS["madelon"], load_data=lambda: Splits(*[split] * 3), **options)
    kinds = {kind for idea in ideas.MLP_IDEAS.values() for s, kind in idea.items() if s != "head"}
    layer_plan = tuple(SiteNoise("input", kind, 0.1) for kind in sorted(kinds))
    for plan in (layer_plan, (SiteNoise("head", "unlabeled", 0.1),)):
        assert not ideas.validate_plan(task, plan, 0)["diverged"]

    monkeypatch.setattr(ideas, "MLP_IDEAS", {"same": {"input": "dropout"}})
    monkeypatch.setattr(ideas, "SEEDS", range(1))
    assert ideas.compare_ideas(task, TrialRunner(TrialStore(None))) == {"same": "+0"}


def test_linear(monkeypatch, capsys):
    x, y = make_classification(400, 6, class_sep=3, random_state=0)
    monkeypatch.setitem(
        linear.TEXT_LOADERS, "imdb", lambda: (linear.sparse.csr_array(x), y, np.arange(400) % 2)
    )
    monkeypatch.setattr(linear, "LARGE_SHAPES", [(12, 100)])
    monkeypatch.setattr(linear, "MAX_REPEAT_COUNT", 1)
    assert_numbers_are_finite(run_main(linear, monkeypatch, capsys, "--sets", "imdb"))
    linear.load_dataset.cache_clear()


def test_estimator_defaults(monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    texts.store_sentences(tmp_path)
    monkeypatch.setitem(estimator_defaults.GROUPS, "design", {"diabetes": ("ridge",)})
    rows = run_main(estimator_defaults, monkeypatch, capsys, "--groups", "design", "--splits", "2")
    assert_numbers_are_finite(rows)
    for name in estimator_defaults.GROUPS["text"]:
        assert estimator_defaults.load_dataset(name, ())[0].shape[0] == 150


def test_lbfgs(monkeypatch, capsys):
    x, y = make_classification(40, 4, random_state=0)
    monkeypatch.setattr(corpora, "subjectivity", lambda: (x, y))
    rows = run_main(lbfgs, monkeypatch, capsys, "--sets", "subjectivity", "treebank")
    assert len(rows) == 2
    assert_numbers_are_finite(rows)


def test_crf_tagger():
    assert_numbers_are_finite(
        importlib.import_module("benchmarks.crf_tagger").compare_with_crfsuite()
    )


def test_bilstm_crf(monkeypatch, capsys, tmp_path):
    bilstm_crf = importlib.import_module("benchmarks.bilstm_crf")
    sentences = [(words, ["B-PER", "O", "B-LOC"]) for words, _ in SENTENCES]
    monkeypatch.setattr(ner, "read", lambda: dict.fromkeys(("train", "dev", "test"), sentences))
    options = {"GRIDS": {}, "SEED_COUNT": 1, "SEARCH_SEED_COUNT": 0, "EPOCH_COUNT": 30}
    for name, value in (options | {"OUTPUT_DIRECTORY": tmp_path}).items():
        monkeypatch.setattr(bilstm_crf, name, value)
    assert run_main(bilstm_crf, monkeypatch, capsys) == ["| none | 0 | 100.00 | 100.00 | +0.00 |"]


def test_crf_layer(monkeypatch):
    pytest.importorskip("torchcrf")
    crf = importlib.import_module("benchmarks.crf")
    monkeypatch.setattr(crf, "SHAPES", [(2, 4)])
    monkeypatch.setattr(crf, "TAG_COUNTS", [3])
    assert_numbers_are_finite(crf.benchmark_layer())
