"""A linear-chain CRF tagger over sparse features."""

from keras_asni.linear.tagger._estimator import CRFTagger

__all__ = ["CRFTagger"]
