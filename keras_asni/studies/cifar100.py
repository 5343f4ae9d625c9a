"""The ASNI paper's convolutional network on CIFAR-100."""

from functools import partial

from keras_asni.studies._cifar import load_recorded_cifar, run_cifar

run, recorded = partial(run_cifar, 100), partial(load_recorded_cifar, 100)
