"""The ASNI paper's protocol: a fixed number of steps, with scores at regular checkpoints."""

from keras_asni.studies.paper import plots, runs, tables
from keras_asni.studies.paper._reproduction import Reproduction

__all__ = ["Reproduction", "plots", "runs", "tables"]
