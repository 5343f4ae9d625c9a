from keras_asni.comparison._methods import METHODS
from keras_asni.studies import _cifar
from tests.dataset_fixtures import images

for name in ("cifar10", "cifar100"):
    images.store_arrays(name, (32, 32, 3), block_size=8)
_cifar.PROFILES["quick"] |= {
    "step_count": 100,
    "batch_size": 16,
    "checkpoint_interval": 50,
    "seed_count": 1,
}
_cifar.PROFILES["quick"]["methods"] = {name: METHODS[name] for name in ("dropout", "asni")}
