"""Data files, downloaded into Keras's cache."""

import os
from collections.abc import Callable
from pathlib import Path

import keras

from keras_asni.studies import DataUnavailableError


def load_download[T](url: str, parse: Callable[[Path], T]) -> T:
    """Return `parse(path)` for the cached copy of `url`, which is downloaded if necessary."""
    keras_home = Path(os.environ.get("KERAS_HOME", "~/.keras")).expanduser()
    path = keras_home / "datasets" / url.rpartition("/")[2]
    remedy = f"Connect to the internet and try again, or put a copy of {url} at {path}."
    if not path.exists():
        try:
            keras_home.mkdir(parents=True, exist_ok=True)
            path = Path(keras.utils.get_file(path.name, url, cache_dir=keras_home))
        except Exception as error:  # Keras raises the base class when a download fails.
            raise DataUnavailableError(f"The download failed ({error}). {remedy}") from error
    return parse_cached_file(path, parse, remedy)


def parse_cached_file[T](path: Path, parse: Callable[[Path], T], remedy: str) -> T:
    """Return `parse(path)`. A file that cannot be parsed is deleted, so that it is not reused."""
    try:
        return parse(path)
    except (MemoryError, PermissionError):  # These say nothing about the file's content.
        raise
    except Exception as error:  # Archive, compression and CSV readers share no narrower class.
        path.unlink(missing_ok=True)
        cause = f"{type(error).__name__}: {str(error).partition(':')[0]}"
        raise DataUnavailableError(
            f"{path} is not a valid data file ({cause}), and has been deleted. {remedy}"
        ) from error
