"""Tables from the UCI Machine Learning Repository."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from keras_asni.studies._datasets.downloads import load_download

UCI_URL = "https://archive.ics.uci.edu/ml/machine-learning-databases/"


def shuffle_rows(rows: Any) -> Any:
    return [rows[i] for i in np.random.RandomState(0).permutation(len(rows))]


def load_table(name: str, shape: tuple[int, int], **csv_options: Any) -> NDArray[Any]:
    """Return a UCI table, shuffled, without the duplicate rows that would leak into a test set."""

    def parse_table(path: Path) -> NDArray[Any]:
        table = pd.read_csv(path, **csv_options).to_numpy(float)
        if table.shape != shape:
            raise ValueError(f"expected shape {shape}, received {table.shape}")
        return table

    return np.array(shuffle_rows(np.unique(load_download(UCI_URL + name, parse_table), axis=0)))
