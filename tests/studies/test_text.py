"""The studies on marginalized noise, on synthetic data through the real loaders."""

import numpy as np
import pytest
from scipy import sparse, stats
from sklearn.metrics import adjusted_rand_score

from keras_asni._trials.runner import TrialRunner
from keras_asni._trials.store import TrialStore
from keras_asni.studies import corpora, imdb, text
from keras_asni.studies._recorded import open_recorded
from keras_asni.studies._text.results import TextResult
from keras_asni.studies._text.runs import METHODS, CorpusRunner, RowSplit, create_folds, create_grid
from tests.dataset_fixtures import texts

pytestmark = pytest.mark.once


@pytest.fixture
def _text_datasets(data_directory):
    pytest.importorskip("tensorflow_datasets")
    texts.store_sentences(data_directory)
    texts.store_newsgroups(data_directory)


def forbid_fits(monkeypatch):
    monkeypatch.setattr(CorpusRunner, "_predict_labels", lambda *_: pytest.fail("trained"))


def test_tokenization_and_ngrams():
    assert corpora.vectorize_texts(["It's 7/10, it's"]).toarray().tolist() == [[1, 1, 1]]
    assert corpora.vectorize_texts(["a b a b", "b"], 2).sum(axis=1).tolist() == [4, 1]


@pytest.mark.usefixtures("_text_datasets")
def test_imdb_runs_and_resumes(tmp_path, monkeypatch):
    texts.store_imdb()
    curves = {"unlabeled": [(50, 0), (50, 40)], "train": [(20, 40), (50, 40)]}
    profile = {
        "folds": {"unigrams": 1, "bigrams": 1},
        "use_wide_grid": False,
        "seed_count": 2,
        "curves": curves,
    }
    monkeypatch.setitem(imdb.PROFILES, "quick", profile)
    results = imdb.run("quick", tmp_path, n_jobs=2)
    table, curves = results["imdb"], results["imdb-curves"].summary()
    assert table.records[0]["rows"] == {"train": 100, "test": 120, "unlabeled": 80}
    assert table.summary()["score"].min() > 75
    assert curves["score"]["unlabeled", 0, "dropout"] == curves["score"]["unlabeled", 40, "dropout"]
    assert [len(result.plot().axes) for result in results.values()] == [2, 2]
    forbid_fits(monkeypatch)
    assert list(map(str, imdb.run("quick", tmp_path).values())) == list(map(str, results.values()))


@pytest.mark.usefixtures("_text_datasets")
def test_text_sets_are_split_in_thirds_and_resume(tmp_path, monkeypatch):
    texts.store_conll()
    profile = {"sets": dict.fromkeys(text.PUBLISHED, (2, 1, 1)), "use_wide_grid": False}
    monkeypatch.setitem(text.PROFILES, "quick", profile)
    table = text.run("quick", tmp_path)["text"]
    assert [set(run["rows"].values()) for run in table.records[::2]] == [{50}, {50}, {50}, {75}]
    assert table.summary()["score"].min() > 55
    assert np.bincount(corpora.load_conll_tokens().y).tolist() == [90, 90, 0, 45]
    forbid_fits(monkeypatch)
    assert str(text.run("quick", tmp_path)["text"]) == str(table)


@pytest.mark.parametrize(("use_wide_grid", "count"), [(False, 4), (True, 12)])
def test_every_method_has_the_same_grid_size(use_wide_grid, count):
    assert [len(create_grid(method, 1.0, use_wide_grid)) for method in METHODS] == [count] * 3


def test_reviews_of_one_film_are_grouped():
    rng, film = np.random.default_rng(0), np.arange(2400) // 4
    names = (film[:, None] == np.arange(1800) // 3) & (rng.random((2400, 1800)) < 0.9)
    x = sparse.csr_array(np.hstack([names, rng.random((2400, 50)) < 0.3]).astype(float))
    assert adjusted_rand_score(film, imdb.group_by_film(x)) > 0.99


def test_normalization_reads_no_test_row():
    x = sparse.csr_array([[1.0, 1, 1], [1, 1, 0], [1, 1, 0], [1, 0, 0], [1, 0, 1], [0, 0, 1]])
    split = RowSplit(train=np.array([0, 1]), test=np.array([4, 5]), unlabeled=np.array([2, 3]))
    expected = np.sqrt(1.75 * np.array([[0.5, 0.5]] * 3 + [[1, 0]] * 2 + [[0, 0]]))
    np.testing.assert_allclose(imdb.normalize_reviews(x, split).toarray(), expected)


def test_tuning_reads_only_training_labels():
    y, split = np.arange(150) % 2, RowSplit(*np.arange(150).reshape(3, 50))
    x = corpora.vectorize_texts(texts.create_text(label, i) for i, label in enumerate(y))
    stores = []
    for labels in (y, np.append(y[:50], 1 - y[50:])):
        stores.append(TrialStore(None))
        runner = CorpusRunner(TrialRunner(stores[-1]), corpora.Corpus(x, labels, y), 1, False)
        runner.tune_methods(create_folds(split, 2, split.train))
    assert len(stores[0].records) == 12
    assert stores[0].records == stores[1].records


def test_single_split_interval_equals_the_paired_t_interval():
    correct = dict(zip(METHODS, np.random.default_rng(0).random((3, 4000)) < 0.8, strict=True))
    run = {
        "data": "d",
        "rows": {"test": 4000},
        "scores": {name: 100 * rows.mean() for name, rows in correct.items()},
        "wins": {a: {b: np.sum(correct[a] & ~correct[b]) for b in correct} for a in correct},
    }
    row = TextResult([run], {"d": {}}).summary().loc["d", "dropout"]
    expected = stats.ttest_rel(
        100.0 * correct["dropout"], 100.0 * correct["L2"]
    ).confidence_interval()
    np.testing.assert_allclose(row[["gain low", "gain high"]].astype(float), expected, atol=0.005)


@pytest.mark.parametrize(("name", "study"), {"imdb": imdb, "text": text}.items())
def test_shipped_records_match_the_paper_profile(name, study, monkeypatch):
    """Every run that the profile requests has a record, whatever the data."""
    x, rows = sparse.csr_array(np.ones((300, 2))), np.arange(300)
    monkeypatch.setattr(corpora, "load_imdb", lambda _: corpora.Corpus(x, rows, rows % 3))
    for dataset in text.LOADERS:
        monkeypatch.setitem(text.LOADERS, dataset, lambda: corpora.Corpus(x, rows, rows))
    monkeypatch.setattr(study, "TrialRunner", lambda *_, **__: open_recorded(name))
    replayed, recorded = study.run("paper"), study.recorded()
    assert {k: str(v) for k, v in replayed.items()} == {k: str(v) for k, v in recorded.items()}
    assert all(len(result.verdicts()) >= 2 for result in recorded.values())
