"""The store returns what was saved, after interruptions and with concurrent writers."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from keras_asni._files import write_atomically
from keras_asni._trials.records import create_record
from keras_asni._trials.store import TrialStore
from keras_asni.comparison import load_records
from tests.support import ROOT

pytestmark = pytest.mark.once


def save_seed(store, seed, **fields):
    return store.save_record({"seed": seed}, {"format": 1, "seed": seed, **fields})


def test_new_store_finds_saved_records(tmp_path):
    store = TrialStore(tmp_path, "study")
    for seed, score in enumerate([np.float32(0.5), float("nan")]):
        store.save_record({"seed": seed}, create_record(seed=seed, grid=(1, 2), score=score))
    reopened = TrialStore(tmp_path, "study")
    assert reopened.find_record({"seed": 0, "grid": (1.0, 2)})["score"] == 0.5
    assert reopened.find_record({"seed": 1})["score"] is None
    assert reopened.find_record({"seed": 0, "grid": (1, 3)}) is None
    assert reopened.find_record({"seed": 0, "absent": None}) is None
    assert load_records(tmp_path) == store.records


def test_truncation_at_any_byte_loses_only_the_last_record(tmp_path):
    for seed in range(2):
        save_seed(TrialStore(tmp_path, "study"), seed)
    path = tmp_path / "runs" / "study.jsonl"
    contents = path.read_bytes()
    for size in range(len(contents)):
        path.write_bytes(contents[:size])
        save_seed(TrialStore(tmp_path, "study"), 2)
        expected = [0, 2] if size >= len(contents) // 2 else [2]
        assert [record["seed"] for record in load_records(tmp_path)] == expected


def test_concurrent_writers_leave_no_duplicates_and_agree(tmp_path):
    stores = [TrialStore(tmp_path, "study") for _ in range(4)]  # Each has its own file lock.

    def save_all(writer):
        return [save_seed(stores[writer], seed, writer=writer) for seed in range(30)]

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(save_all, range(4)))
    assert [record["seed"] for record in load_records(tmp_path)] == list(range(30))
    assert results == [load_records(tmp_path)] * 4


def test_failed_atomic_write_keeps_the_previous_file(tmp_path):
    def write_partially():
        with write_atomically(path) as file:
            file.write(b"new")
            raise KeyboardInterrupt

    path = tmp_path / "run.json"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt):
        write_partially()
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("run.json", "{", r"run\.json is not a run record"),
        ("run.json", '{"format": 99}', r"run\.json.*Upgrade"),
        ("study.jsonl", '{"format": 1}\ninvalid\n', r"Line 2 of .*study\.jsonl"),
    ],
)
def test_invalid_record_error_names_its_location(tmp_path, name, text, message):
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs" / name).write_text(text)
    with pytest.raises(ValueError, match=message):
        load_records(tmp_path)


@pytest.mark.parametrize(("name", "count"), [("records-1", 1), ("records-1-lines", 6)])
def test_released_records_load_unchanged(name, count):
    directory = ROOT / "tests/fixtures" / name
    paths = sorted(directory.glob("runs/*"))
    expected = [json.loads(line) for path in paths for line in path.read_text().splitlines()]
    assert len(expected) == count
    assert load_records(directory) == expected
