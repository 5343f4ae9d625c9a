from keras_asni.studies import ner
from tests.dataset_fixtures import tagging

tagging.store_corpora()
ner.PROFILES["quick"]["grids"] = {
    method: grid[-1:] for method, grid in ner.PROFILES["quick"]["grids"].items()
}
