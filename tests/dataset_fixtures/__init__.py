"""Small synthetic datasets, stored where the real loaders read them."""


def store_tfds_dataset(name, splits):
    """Prepare the real builder from `splits`, which maps split names to `(key, example)` pairs."""
    import tensorflow_datasets as tfds

    from keras_asni.studies._datasets.tfds import get_data_directory

    builder = tfds.builder(name, data_dir=get_data_directory())
    builder._split_generators = lambda *_, **__: splits
    builder.download_and_prepare()
