"""The Keras layers."""

from keras_asni.layers.additive import AdditiveASNI
from keras_asni.layers.asni import ASNI
from keras_asni.layers.crf import CRF
from keras_asni.layers.crf_loss import CRFLoss
from keras_asni.layers.labelled import LabelledLoss, LabelledMetric
from keras_asni.layers.local import LocalASNI
from keras_asni.layers.marginalized_dense import MarginalizedDense
from keras_asni.layers.sni import SNI

__all__ = [
    "ASNI",
    "CRF",
    "SNI",
    "AdditiveASNI",
    "CRFLoss",
    "LabelledLoss",
    "LabelledMetric",
    "LocalASNI",
    "MarginalizedDense",
]
