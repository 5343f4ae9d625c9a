"""Environment defaults for the `keras-asni` command. Other programs are not affected.

The package imports Keras before `cli.main` runs, and TensorFlow reads its log level at import.
"""

import importlib
import os
import sys
from pathlib import Path

_WORKER_MARKER = "KERAS_ASNI_COMMAND"
_DEFAULTS = {
    _WORKER_MARKER: "1",
    # TensorFlow logs the CPU's features, and an error if there is no GPU.
    "TF_CPP_MIN_LOG_LEVEL": "3",
    # By default each process reserves most of a GPU's memory, so that a second worker fails.
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
}


def _is_command() -> bool:
    """Return whether this process is the command, or one of its workers."""
    program, *arguments = sys.argv or [""]
    if program == "-m" and sys.orig_argv[-len(arguments) - 1] == "keras_asni":
        return True  # Python is importing the package of `python -m keras_asni`.
    return Path(program).stem == "keras-asni" or _WORKER_MARKER in os.environ


def _import_keras_without_stderr() -> None:
    """On CPUs where it uses oneDNN, TensorFlow logs that before it reads its log level."""
    stderr_copy = os.dup(2)
    try:
        with Path(os.devnull).open("w") as null_file:
            os.dup2(null_file.fileno(), 2)
        importlib.import_module("keras")
    finally:
        os.dup2(stderr_copy, 2)
        os.close(stderr_copy)


if _is_command():
    for name, value in _DEFAULTS.items():
        os.environ.setdefault(name, value)
    if os.environ["TF_CPP_MIN_LOG_LEVEL"] != "0":
        _import_keras_without_stderr()
