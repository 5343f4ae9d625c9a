"""Compare structured noise with dropout on a user's model, and tune the strength of each."""

from keras_asni._trials.store import load_records
from keras_asni.comparison._api import compare
from keras_asni.comparison._report import ModelComparison
from keras_asni.comparison._result import Comparison

__all__ = ["Comparison", "ModelComparison", "compare", "load_records"]
