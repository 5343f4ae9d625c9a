"""The ASNI paper's convolutional network on CIFAR-10."""

from functools import partial

from keras_asni.studies import _cifar

PROFILES = _cifar.PROFILES
run, recorded = partial(_cifar.run_cifar, 10), partial(_cifar.load_recorded_cifar, 10)
