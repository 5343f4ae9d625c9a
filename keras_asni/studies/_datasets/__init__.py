"""The loaders and downloads of the studies' datasets."""
