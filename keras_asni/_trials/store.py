"""Persistent storage of run records, in `<output_directory>/runs`."""

import json
import os
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock

from keras_asni._files import write_atomically
from keras_asni._trials.records import FORMAT

type Key = Mapping[str, Any]
"""The record fields that identify a trial."""

type Directory = str | os.PathLike[str]


class TrialStore:
    """Finds and saves records by key. Several processes can share one `output_directory`.

    Args:
        output_directory: None keeps the records in memory only.
        name: The records are the lines of `<name>.jsonl`. If None, each record is a file
            `<digest>.json`, and every key must have a `digest` field.
    """

    def __init__(self, output_directory: Directory | None, name: str | None = None) -> None:
        self.records: list[Any] = []
        self._indexes: dict[tuple[str, ...], dict[Hashable, Any]] = {}  # By the keys' field names.
        self._directory = None if output_directory is None else _get_directory(output_directory)
        self._lines_path = self._directory / f"{name}.jsonl" if self._directory and name else None
        self._byte_offset = 0
        self._read_new_lines()

    def find_record(self, key: Key) -> Any:
        """Return the last saved record that has all the fields of `key`, or None."""
        if path := self._get_record_path(key):
            return _parse_record(path.read_bytes(), str(path)) if path.exists() else None
        fields = tuple(key)
        if fields not in self._indexes:
            self._indexes[fields] = {_hash_fields(r, fields): r for r in self.records}
        return self._indexes[fields].get(_hash_fields(key, fields))

    def save_record(self, key: Key, record: Any) -> Any:
        """Save `record` and return it, or return the one that another process saved for `key`."""
        text = json.dumps(record, allow_nan=False, separators=(",", ":")).encode()
        if path := self._get_record_path(key):
            with write_atomically(path) as file:
                file.write(text)
            return record
        if self._lines_path is None:
            self._index_record(record)
            return record
        self._lines_path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self._lines_path.with_suffix(".lock")):
            self._read_new_lines()
            if self.find_record(key) is None:
                with self._lines_path.open("ab") as file:
                    file.truncate(self._byte_offset)  # A killed process may leave a partial line.
                    file.write(text + b"\n")
                self._read_new_lines()
        return self.find_record(key) or record

    def _get_record_path(self, key: Key) -> Path | None:
        if self._directory is None or self._lines_path:
            return None
        return self._directory / f"{key['digest']}.json"

    def _read_new_lines(self) -> None:
        """Load the complete lines after `_byte_offset`."""
        if self._lines_path is None or not self._lines_path.exists():
            return
        with self._lines_path.open("rb") as file:
            file.seek(self._byte_offset)
            lines = file.read().split(b"\n")[:-1]
        for line in lines:
            location = f"Line {len(self.records) + 1} of {self._lines_path}"
            self._index_record(_parse_record(line, location))
            self._byte_offset += len(line) + 1

    def _index_record(self, record: Any) -> None:
        self.records.append(record)
        for fields, index in self._indexes.items():
            index[_hash_fields(record, fields)] = record


def load_records(out: Directory) -> list[dict[str, Any]]:
    """Return every run record that `compare` or a study has stored in the directory `out`."""
    directory = _get_directory(out)
    if not directory.is_dir():
        raise FileNotFoundError(f"{out} has no run records: {directory} is not a directory.")
    paths = sorted(directory.glob("*.json"))
    records = [_parse_record(path.read_bytes(), str(path)) for path in paths]
    for path in sorted(directory.glob("*.jsonl")):
        records += TrialStore(out, path.stem).records
    return records


def _get_directory(output_directory: Directory) -> Path:
    return Path(output_directory).expanduser() / "runs"


def _parse_record(text: bytes, location: str) -> Any:
    try:
        record = json.loads(text)
        record_format = record["format"]
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{location} is not a run record. Delete it to repeat the run.") from error
    if record_format != FORMAT:
        raise ValueError(f"{location} has format {record_format!r}. Upgrade keras-asni to read it.")
    return record


def _hash_fields(record: Key, fields: tuple[str, ...]) -> Hashable:
    return tuple(_convert_to_hashable(record.get(field, ...)) for field in fields)


def _convert_to_hashable(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset((name, _convert_to_hashable(item)) for name, item in value.items())
    return tuple(map(_convert_to_hashable, value)) if isinstance(value, list | tuple) else value
