"""Training any Keras classifier on labeled and unlabeled rows."""

from keras_asni.semi_supervised._model import SemiSupervisedModel

__all__ = ["SemiSupervisedModel"]
