import os

from keras_asni.studies import text
from tests.dataset_fixtures import texts

texts.store_imdb()
texts.store_sentences(os.environ["KERAS_HOME"])
text.PROFILES["quick"]["sets"] = dict.fromkeys(text.PROFILES["quick"]["sets"], (2, 1, 1))
