"""Ready-made comparisons on public data.

Each study is a module with `run(profile, out, n_jobs)`, which returns its results by name. All but
`digits` also have `recorded()`: the results of the `paper` profile, from runs that ship here.
"""

STUDIES = {
    "semi_supervised": "learning from unlabeled rows; the quick profile needs no download",
    "digits": "a small network on scikit-learn's 8 x 8 digits; needs no download",
    "suite": "ASNI and AdditiveASNI against tuned dropout, on seven ordinary models",
    "madelon": "the ASNI paper's linear model on simulated data; needs no download",
    "mnist": "the ASNI paper's dense networks on MNIST",
    "cifar10": "the ASNI paper's convolutional network on CIFAR-10",
    "cifar100": "the same on CIFAR-100",
    "imdb": "marginalized dropout on film reviews, with and without unlabeled ones",
    "text": "the same on four more text sets",
    "ner": "a CRF with feature noising on CoNLL-2003's named entities",
    "pos": "the same on parts of speech, across genres",
}
PROFILES = ("quick", "paper", "gpu", "confirm")


class DataUnavailableError(RuntimeError):
    """A study's data cannot be loaded. The message says what to do."""
