"""The inputs and the table of the estimators' benchmarks. No timing is asserted."""

from functools import partial

import pytest

from benchmarks import crf_tagger, linear, ridge

pytestmark = pytest.mark.once


def test_ridge_table_has_positive_number_in_each_column(monkeypatch):
    loaders = [
        ("table", partial(linear.load_table, "diabetes")),
        ("dense", partial(ridge.make_regression, 40, 5)),
        ("sparse", partial(ridge.make_regression, 40, 60, 0.2)),
    ]
    monkeypatch.setattr(ridge, "LOADERS", loaders)
    monkeypatch.setattr(linear, "MAX_REPEAT_COUNT", 1)
    rows = [row.split(" | ") for row in ridge.generate_rows()]
    assert [len(row) for row in rows] == 3 * [len(ridge.HEADER.split(" | "))]
    assert all(float(cell) > 0 for row in rows for cell in row[1:4])


def test_convert_to_bioes():
    tags = ["B-X", "I-X", "I-X", "O", "B-X", "B-Y", "I-Y"]
    assert crf_tagger.convert_to_bioes(tags) == ["B-X", "I-X", "E-X", "O", "S-X", "B-Y", "E-Y"]
