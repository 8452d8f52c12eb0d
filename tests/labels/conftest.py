import pytest

from tests.labels.scenes import mosaic


@pytest.fixture
def image(tmp_path):
    return mosaic(tmp_path / "ortho.tif")
