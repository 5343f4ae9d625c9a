"""The tagging studies: their scorer, their bootstrap, their resumption and their records."""

import numpy as np
import pytest
from seqeval.metrics import classification_report
from seqeval.metrics.sequence_labeling import get_entities

from keras_asni.studies import _tagging, ner, pos
from keras_asni.studies._recorded import open_recorded
from keras_asni.studies.tagging_result import TaggingResult, verdicts
from tests.dataset_fixtures.tagging import store_corpora

pytestmark = pytest.mark.once


def create_record(method, dev, test, l2=1):
    """Return a record. `dev` and `test` are each a pair of true and predicted tags."""
    run = {"method": method, "settings": {"l2": l2}, "iterations": 1, "cpu_seconds": 1}
    splits = {"dev": dev, "test": test}
    return run | {k: {"a": _tagging.count_items(*v, get_entities)} for k, v in splits.items()}


def test_scores_equal_seqeval_and_selection_uses_the_dev_set():
    rng = np.random.default_rng(0)
    true, predicted = rng.choice(["O", "B-X", "I-X", "B-Y", "I-Y"], size=(2, 300, 6)).tolist()
    good, bad = (true, true), (true, predicted)
    result = TaggingResult(
        [create_record("L2", bad, good, 1), create_record("L2", good, bad, 2)], "a", "", "F1"
    )
    report = classification_report(true, predicted, output_dict=True)
    for kind, seqeval_kind in {"X": "X", "Y": "Y", "overall": "micro avg"}.items():
        expected = [100 * report[seqeval_kind][key] for key in ("precision", "recall", "f1-score")]
        np.testing.assert_allclose(result.by_tag().loc[kind], expected)
    assert result.summary().loc["L2", "settings"] == "l2=2"
    assert result.summary().loc["L2", "test"] == pytest.approx(expected[-1])


def test_bootstrap_is_paired_and_has_the_binomial_width():
    draws, true = np.random.default_rng(0).random(5000), [["B-X"]] * 5000
    runs = [
        create_record(
            method, *[(true, np.where(draws < fraction, "B-X", "B-Y")[:, None].tolist())] * 2
        )
        for method, fraction in {"L2": 0.5, "noising": 0.52}.items()
    ]
    result = TaggingResult(runs, "a", "", "F1")
    row = result.summary().loc["noising"]
    for name, fraction in {"test": 0.52, "gain": 0.02}.items():
        width = 2 * 196 * np.sqrt(fraction * (1 - fraction) / 5000)
        assert row[f"{name}_high"] - row[f"{name}_low"] == pytest.approx(width, rel=0.2)
    claims = {"up": ("noising", "L2"), "down": ("L2", "noising"), "level": ("L2", "L2")}
    table = verdicts({claim: (result, *pair) for claim, pair in claims.items()})
    assert table["verdict"].tolist() == ["reproduced", "not reproduced", "within noise"]


@pytest.mark.usefixtures("data_directory")
def test_studies_run_from_their_loaders_and_resume(tmp_path, monkeypatch):
    pytest.importorskip("tensorflow_datasets")
    store_corpora()
    splits = pos.read()
    assert len(splits["train"]) == 24
    assert len(splits["unlabeled"]) + sum(len(splits[f"test {g}"]) for g in pos.GENRES) == 45
    assert all(w[-2:] == ["it", "'s"] and "it's" not in w for w, _ in splits["train"])
    for study in (ner, pos):
        first = study.run("quick", tmp_path, n_jobs=2)
        monkeypatch.setattr(study, "load_corpus", None)
        for name, result in study.run("quick", tmp_path).items():
            assert str(result) == str(first[name])
            assert (result.summary()["test"] > 95).all()


@pytest.mark.parametrize(("name", "study"), {"ner": ner, "pos": pos}.items())
def test_shipped_records_match_the_paper_profile(name, study):
    grids = study.PROFILES["paper"]["grids"]
    recorded = [(run["method"], run["settings"]) for run in open_recorded(name).store.records]
    assert recorded == [(method, settings) for method in grids for settings in grids[method]]
    for result in study.recorded().values():
        assert [label.get_text() for label in result.plot().axes[0].get_yticklabels()] == [*grids]
