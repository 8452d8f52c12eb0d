"""These need the deep extra, and download pretrained weights. They run only when named: pytest tests/deep"""

import pytest

import forage


@pytest.fixture(scope="session")
def deep_model(meadow, tmp_path_factory):
    return forage.train(meadow.labels, tmp_path_factory.mktemp("deep") / "deep.forage", deep=True, steps=200)
