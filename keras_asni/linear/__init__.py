"""scikit-learn estimators whose noise is marginalized into a penalty."""

from keras_asni.linear.logistic import MarginalizedLogisticRegression
from keras_asni.linear.ridge import MarginalizedRidge
from keras_asni.linear.tagger import CRFTagger

__all__ = ["CRFTagger", "MarginalizedLogisticRegression", "MarginalizedRidge"]
