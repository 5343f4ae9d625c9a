"""The entity features that come from outside a sentence."""

import numpy as np
import pytest

from keras_asni.studies import _word_clusters, ner
from keras_asni.studies._datasets.tfds import restore_file_order
from keras_asni.studies._entity_context import (
    CONTEXT_SENTENCE_COUNT,
    extract_cluster_features,
    extract_context_features,
)
from tests.dataset_fixtures import store_tfds_dataset

pytestmark = pytest.mark.once


@pytest.mark.usefixtures("data_directory")
def test_file_order_is_restored_after_the_real_builder_shuffles():
    pytest.importorskip("tensorflow_datasets")
    columns = {"pos": ["NN"], "chunks": ["O"], "ner": ["O"]}
    examples = list(enumerate({"tokens": [str(index)], **columns} for index in range(40)))
    store_tfds_dataset("conll2003", dict.fromkeys(("train", "dev", "test"), examples))
    for split, sentences in ner.read().items():
        indices = [int(words[0]) for words, _, _ in sentences]
        assert indices != sorted(indices)
        assert restore_file_order(indices, split) == list(range(40))


def test_words_with_equal_contexts_share_a_cluster(monkeypatch):
    monkeypatch.setattr(_word_clusters, "CLUSTER_COUNTS", (4,))
    slots = [[f"{prefix}{index}" for index in range(5)] for prefix in ("Ann", "go", "to", "Oslo")]
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(slot) for slot in slots) for _ in range(1000)]
    clusters = _word_clusters.cluster_words([*texts, "rare"])
    labels_by_slot = [{clusters[word] for word in slot} for slot in slots]
    assert [len(labels) for labels in labels_by_slot] == [1] * 4
    assert len(set.union(*labels_by_slot)) == 4
    assert "rare" not in clusters


def test_uppercase_word_gets_the_cluster_of_its_title_case():
    assert extract_cluster_features(["in", "OSLO"], {"in": (1,), "Oslo": (2,)}) == [
        ["cluster+0 0=1"],
        ["cluster-1 0=1", "cluster+0 0=2"],
    ]


@pytest.mark.parametrize("distance", [1, CONTEXT_SENTENCE_COUNT, CONTEXT_SENTENCE_COUNT + 1])
def test_context_comes_from_other_sentences_within_the_window(distance):
    sentences = [["LEE", "WINS"], *[["none"]] * (distance - 1), ["said", "Ann", "Lee", "today"]]
    (lee, wins), *_, last = extract_context_features(sentences, {"Ann": (7,)})
    expected = {"nearby previous=ann", "nearby previous cluster 0=7", "nearby after=today"}
    assert expected & set(lee) == (expected if distance <= CONTEXT_SENTENCE_COUNT else set())
    assert wins == []
    assert last == [[]] * 4  # A headline gives no context.
