from keras_asni.studies import mnist
from tests.dataset_fixtures import images

images.store_arrays("mnist", (28, 28, 1))
mnist.PROFILES["quick"]["widths"][32] |= {"step_count": 1600, "seed_count": 1, "lams": (0.01,)}
