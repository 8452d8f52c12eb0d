from pathlib import Path

import pytest

from tests.labels.scenes import mosaic


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch, tmp_path):
    """Cut the small scenes into several blocks, so that plants and chips straddle seams."""
    monkeypatch.setattr("forage.evaluation.pairing._SQUARE_PX", 64)
    monkeypatch.setattr("forage.evaluation.pairing._LONGEST_BLOCK_PX", 128)
    monkeypatch.setattr("forage.evaluation.overlays._CLOSE_UP_PX", 64)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def ortho():
    return mosaic(Path("ortho.tif"))
