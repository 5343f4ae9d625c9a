"""Isolation of a trial from the global random state."""

import logging
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

_LOCK = threading.RLock()


@contextmanager
def isolate_random_state() -> Iterator[None]:
    """Lock Keras's global seeds against other threads, and restore Python's and NumPy's on exit.

    TensorFlow's retracing warning is suppressed, because every trial traces a new model.
    """
    with _LOCK:
        logging.getLogger("tensorflow").addFilter(_filter_retracing_warning)
        python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)  # noqa: NPY002
            logging.getLogger("tensorflow").removeFilter(_filter_retracing_warning)


def _filter_retracing_warning(record: logging.LogRecord) -> bool:
    return "triggered tf.function retracing" not in str(record.msg)
