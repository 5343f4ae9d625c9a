import pytest

from keras_asni import _sampling


@pytest.fixture(params=["dense", "blockwise"])
def sampling_route(request, monkeypatch):
    """Lower the thresholds, so that small batches use each code path of mixed sampling."""
    monkeypatch.setattr(_sampling, "DRAW_COUNT", 4)
    if request.param == "blockwise":
        monkeypatch.setattr(_sampling, "LARGE_BATCH_THRESHOLD", 5)
