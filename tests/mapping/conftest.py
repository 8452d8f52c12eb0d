import pytest

from forage.models.model import Model
from tests.mapping.rules import colour_model
from tests.raster.scenes import TILED, ragged, save, scene, with_alpha


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch, tmp_path):
    """Treat the small scene as a large mosaic: several blocks and lanes, and streamed if it isn't tiled."""
    monkeypatch.setattr("forage.mapping.pipeline.BLOCK_PX", 240)
    monkeypatch.setattr("forage.mapping.pipeline._LANE_PX", 300)
    monkeypatch.setattr("forage.raster.picture._PHOTO_PX", 100_000)
    monkeypatch.setattr("forage.mapping.map.SMALL_PX", 100_000)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def model():
    return colour_model()


@pytest.fixture
def mosaic(tmp_path):
    """Save a scene with a ragged border at a path under the working folder."""

    def make(name="ortho.tif", seed=0, size=(420, 560), **profile):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        return save(tmp_path / name, with_alpha(scene(*size, seed), ragged(*size)), **TILED | profile)

    return make


@pytest.fixture
def forage_map(cli, model, monkeypatch):
    """Run ``forage map`` with the colour rule as its model."""
    monkeypatch.setattr(
        "forage.mapping.map.load_model", lambda given: given if isinstance(given, Model) else model
    )
    return lambda *arguments: cli("map", *arguments)
