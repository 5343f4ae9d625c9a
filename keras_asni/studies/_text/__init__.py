"""The runs and results that the `imdb` and `text` studies share."""
