"""The penalty against a row-by-row reference, and the fixed points of its state."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, rel_entr, softmax

from keras_asni.semi_supervised._output_format import OutputFormat
from keras_asni.semi_supervised._penalty import PseudoLabelPenalty, Rows
from tests.support import sample_normal, to_numpy, to_tensor

CATEGORICAL, BINARY = OutputFormat(False, True), OutputFormat(True, True)


def create_penalty(width, step, schedule_steps=100):
    penalty = PseudoLabelPenalty()
    penalty.build((None, width))
    penalty.step.assign(float(step))
    penalty.schedule_steps.assign(float(schedule_steps))
    penalty.max_weight.assign(2.0)
    return penalty


def create_rows(output_format, outputs, mask=None):
    mask = np.ones(len(outputs)) if mask is None else mask
    logits = output_format.convert_to_logits(to_tensor(outputs))
    return Rows(logits, to_tensor(mask.astype("float32").reshape(-1, 1, 1)))


def set_prior(penalty, prior, weighted_prior, mean_weight):
    penalty.prior.assign(np.float32(prior))
    penalty.weighted_prior.assign(np.float32(weighted_prior))
    penalty.mean_weight.assign(float(mean_weight))


def compute_row_penalty(clean, noisy, prior, class_weights):
    target = 0.9 * np.eye(len(prior))[clean.argmax()] + 0.1 * prior
    return clean.max() ** 2 * class_weights[clean.argmax()] * rel_entr(target, noisy).sum()


@settings(max_examples=8)
@given(st.integers(0, 1000), st.sampled_from([(5, 0.0), (10, 0.0), (20, 0.4), (90, 1.0)]))
def test_categorical_penalty_equals_reference(seed, schedule):
    (step, ramp), prior, weights = schedule, np.array([0.6, 0.3, 0.1]), np.array([1.0, 2.0, 5.0])
    clean, noisy = 2 * sample_normal(2, 6, 3, seed=seed)
    mask = np.array([1, 1, 0, 1, 0, 1])
    penalty = create_penalty(3, step)
    set_prior(penalty, prior, prior * weights, prior @ weights)
    rows = create_rows(CATEGORICAL, noisy, mask)

    value, share = penalty.compute_penalty(
        CATEGORICAL, rows, rows, create_rows(CATEGORICAL, clean).logits
    )

    clean, noisy = softmax(clean[mask > 0], axis=1), softmax(noisy[mask > 0], axis=1)
    terms = [compute_row_penalty(*row, prior, weights) for row in zip(clean, noisy, strict=True)]
    assert to_numpy(value) == pytest.approx(2 * ramp * np.mean(terms), rel=1e-4, abs=1e-6)
    assert to_numpy(share) == pytest.approx(np.mean(clean.max(axis=1) > 0.8))


@pytest.mark.parametrize("from_logits", [True, False])
def test_multilabel_penalty_is_mean_of_two_class_penalties(from_logits):
    prior, output_format = np.array([0.5, 0.1]), OutputFormat(True, from_logits)
    logits = 2 * sample_normal(2, 6, 2)
    clean, noisy = (create_rows(output_format, z if from_logits else expit(z)) for z in logits)
    penalty = create_penalty(2, step=90)
    set_prior(penalty, prior, prior, 1)

    value, _ = penalty.compute_penalty(output_format, noisy, noisy, clean.logits)

    pairs = np.stack([expit(-logits), expit(logits)], axis=-1)
    terms = [
        compute_row_penalty(*pairs[:, row, label], np.array([1 - share, share]), np.ones(2))
        for row in range(6)
        for label, share in enumerate(prior)
    ]
    assert to_numpy(value) == pytest.approx(2 * np.mean(terms), rel=1e-4)


def test_prior_is_mean_over_batches_of_unmasked_labels():
    penalty, outputs = create_penalty(3, step=0), sample_normal(4, 3)
    rows = create_rows(CATEGORICAL, outputs, np.array([1, 1, 0, 0]))
    weights = to_tensor(np.float32([1, 3, 9, 9]).reshape(-1, 1, 1))
    for labels in ([0, 1, 2, 2], [0, 0, 2, 2]):
        indicators = CATEGORICAL.convert_to_indicators(to_tensor(np.int32(labels)), outputs)
        penalty.update_prior(CATEGORICAL, rows, indicators, weights)
    np.testing.assert_allclose(penalty.prior.numpy(), [0.75, 0.25, 0])
    np.testing.assert_allclose(penalty.weighted_prior.numpy(), [1.25, 0.75, 0])
    assert penalty.mean_weight.numpy() == 2


@pytest.mark.once
@pytest.mark.parametrize(
    ("positive_count", "expected_share"), [(11, 0.5), (14, 0.5 + 1.5 * 0.2)], ids=["none", "large"]
)
def test_offsets_align_mean_prediction_to_prior_unless_shares_shift(positive_count, expected_share):
    def create_outputs(count):
        return np.where(np.arange(20) < count, 1, -1).astype("float32")[:, None]

    labeled, unlabeled = (create_rows(BINARY, create_outputs(n)) for n in (10, positive_count))
    penalty = create_penalty(1, step=0, schedule_steps=30)
    set_prior(penalty, [0.5], [0.5], 1)
    for step in range(1, 100):
        penalty.step.assign(float(step))
        penalty.compute_penalty(BINARY, labeled, unlabeled, unlabeled.logits)
    share = expit(create_outputs(positive_count) + 2 * penalty.offsets.numpy()).mean()
    assert share == pytest.approx(expected_share, abs=0.005)


@pytest.mark.once
def test_unconfident_predictions_do_not_count_as_shift():
    def measure_shift(logit):
        labeled, unlabeled = (
            create_rows(CATEGORICAL, logit * np.eye(20, dtype="float32")[classes])
            for classes in (np.arange(20), np.arange(20) % 12)
        )
        penalty = create_penalty(20, step=1)
        set_prior(penalty, [0.05] * 20, [0.05] * 20, 1)
        penalty.compute_penalty(CATEGORICAL, labeled, unlabeled, unlabeled.logits)
        return np.abs(penalty.shift.numpy()).sum() / 2

    assert measure_shift(5.0) == pytest.approx(0.4)
    assert measure_shift(0.5) < 0.1
