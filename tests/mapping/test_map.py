import io
import json
import shutil
from pathlib import Path
from xml.etree.ElementTree import fromstring

import numpy as np
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pyproj import Geod, Transformer
from rasterio import Affine

import forage
from forage.errors import ImageError
from forage.geo.grid import Grid, window_on
from forage.mapping.gis_legend import embed_legend
from forage.mapping.pipeline import plan_blocks
from forage.mapping.species_map import SpeciesMap, find_maps
from forage.raster.datasets import PICTURE_SUFFIXES
from forage.raster.reader import open_picture
from tests.mapping.rules import CLASSES, ColourRule, colour_model
from tests.raster.scenes import LOSSLESS_FORMS, TILED, UTM, ragged, save, scene, with_alpha

RGB, VALID = scene(), ragged()
AT_ONCE = ColourRule().predict(RGB, VALID)


def test_the_outputs(mosaic, forage_map):
    run = forage_map(mosaic(), "--site", "Quarry", "--date", "2026-05-15", "--json")
    assert run.code == 0 and "Model: " in run.err and "warning" not in run.err
    suffixes = "species.tif species.tif.aux.xml probability.tif unfamiliarity.tif preview.png summary.json"
    assert {path.name for path in Path("maps").iterdir()} == {
        f"ortho.{suffix}" for suffix in suffixes.split()
    }

    with rasterio.open("maps/ortho.species.tif") as species:
        assert (species.crs, species.transform, species.nodata) == (UTM["crs"], UTM["transform"], 255)
        assert species.profile["tiled"] and species.compression and species.overviews(1)
        assert species.colormap(1)[1][:3] == colour_model().colours[1]
        tags = species.tags()
    assert json.loads(tags["CLASS_NAMES"]) == list(CLASSES)
    assert (Path(tags["SOURCE"]).name, tags["SITE"], tags["DATE"]) == ("ortho.tif", "Quarry", "2026-05-15")
    with rasterio.open("maps/ortho.probability.tif") as probability:
        assert probability.descriptions == CLASSES
        assert probability.transform == UTM["transform"] @ Affine.scale(10)
    rasterio.shutil.copy("maps/ortho.species.tif", "as_gdal_sees_it.vrt", driver="VRT")
    assert "<Category>pink</Category>" in Path("as_gdal_sees_it.vrt").read_text()

    summary = json.loads(Path("maps/ortho.summary.json").read_text())
    assert json.loads(run.out) == {"map": str(Path("maps/ortho.species.tif")), **summary}
    assert summary["model"]["sha256"] == colour_model().digest
    assert summary["no_data_pixels"] == (~VALID).sum()
    for code, name in enumerate(CLASSES):
        pixels = (AT_ONCE.species == code).sum()
        assert summary["classes"][name]["pixels"] == pixels > 0
        assert summary["classes"][name]["area_m2"] == pytest.approx(pixels * 1e-4)

    preview = np.array(Image.open("maps/ortho.preview.png"))[42 : 42 + 420].transpose(2, 0, 1)
    photo, mapped = preview[:, :, 14 : 14 + 560], preview[:, :, 588 : 588 + 560]
    np.testing.assert_array_equal((photo == RGB).all(axis=0), VALID)
    np.testing.assert_array_equal(
        mapped[:, VALID].T, np.array(colour_model().colours)[AT_ONCE.species[VALID]]
    )


@pytest.mark.parametrize("threads", [1, 3])
def test_blocks_give_what_the_whole_picture_gives(mosaic, model, threads):
    result = forage.map(mosaic(), model, threads=threads)
    np.testing.assert_array_equal(result.read(), AT_ONCE.species)
    np.testing.assert_array_equal(result.probability.read(), AT_ONCE.probability)
    np.testing.assert_array_equal(result.unfamiliarity.read()[0], AT_ONCE.unfamiliarity)


@pytest.mark.parametrize("form", LOSSLESS_FORMS)
def test_every_lossless_form_gives_the_same_map(tmp_path, form):
    path = LOSSLESS_FORMS[form](tmp_path / "ortho.tif", RGB, VALID)
    result = forage.map(path, colour_model(gsd_m=0.01))
    assert result.grid == open_picture(path).grid
    np.testing.assert_array_equal(result.read(), AT_ONCE.species)


@pytest.mark.parametrize("crs", ["EPSG:32611", "EPSG:4326", "EPSG:2229", "EPSG:3857"])
def test_every_crs_gives_the_same_area(tmp_path, crs):
    lon, lat, geod = -117.7, 34.1, Geod(ellps="WGS84")
    points = [(lon, lat), geod.fwd(lon, lat, 90, 0.01)[:2], geod.fwd(lon, lat, 180, 0.01)[:2]]
    corner, east, south = np.array(list(Transformer.from_crs(4326, crs, always_xy=True).itransform(points)))
    transform = Affine(*np.column_stack([east - corner, south - corner, corner]).ravel())
    path = save(tmp_path / "ortho.tif", with_alpha(RGB, VALID), crs=crs, transform=transform)
    area_m2 = forage.map(path, colour_model(gsd_m=0.01)).summary["classes"]["pink"]["area_m2"]
    assert area_m2 == pytest.approx((AT_ONCE.species == 1).sum() * 1e-4, rel=0.003)


@pytest.mark.parametrize("layout", [TILED, {}], ids=["tiles", "strips"])
@pytest.mark.parametrize("gsd_m", [0.0061, 0.02, 0.033])
def test_a_resampled_map_is_on_the_inputs_grid(tmp_path, gsd_m, layout):
    path = save(tmp_path / "ortho.tif", with_alpha(RGB, VALID), **layout)
    result = forage.map(path, colour_model(gsd_m=gsd_m))
    assert result.grid == open_picture(path).grid
    assert result.probability.grid.gsd_m == pytest.approx(10 * gsd_m, rel=0.01)

    coarse = ColourRule().predict(*open_picture(path).at_resolution(gsd_m).read()).species
    rows, cols = (
        ((np.arange(n) + 0.5) * m // n).astype(int) for n, m in zip(VALID.shape, coarse.shape, strict=True)
    )
    np.testing.assert_array_equal(result.read(), np.where(VALID, coarse[np.ix_(rows, cols)], 255))
    np.testing.assert_array_equal(result.read() != 255, VALID)


@given(st.integers(1, 2000), st.integers(1, 2000), st.floats(0.34, 8), st.booleans())
def test_blocks_tile_every_grid(width, height, fineness, by_rows):
    picture = Grid(width, height)
    model = picture.resized(max(1, round(width / fineness)), max(1, round(height / fineness)))
    blocks = [block for lane in plan_blocks(picture, model, ColourRule(), by_rows) for block in lane]
    assert all(block.outer.col_off % 20 == block.outer.row_off % 20 == 0 for block in blocks)
    for grid in (picture, model, picture.fitted(97)):
        covered = np.zeros(grid.shape, np.uint8)
        for block in blocks:
            covered[window_on(grid, block.core, model).toslices()] += 1
        assert (covered == 1).all()


@pytest.mark.parametrize("shape", [(1, 1), (7, 300), (300, 3)])
def test_tiny_pictures_are_classified_to_the_rim(model, shape):
    assert (forage.map(np.full((*shape, 3), (230, 70, 190), np.uint8), model).read() == 1).all()


def test_empty_blocks_are_not_classified(mosaic):
    class Watching(ColourRule):
        def predict(self, rgb, valid, core=None):
            assert valid[core].any()
            return super().predict(rgb, valid, core)

    corner = np.zeros_like(VALID)
    corner[:100, :100] = True
    result = forage.map(with_alpha(RGB, corner), colour_model(Watching()))
    np.testing.assert_array_equal(result.read() != 255, corner)
    assert np.isnan(result.probability.read()[:, 10:]).all()


def test_datasets_and_arrays(mosaic, model):
    with rasterio.open(mosaic()) as dataset:
        from_dataset, from_array = forage.map(dataset, model), forage.map(dataset.read(), model, gsd_cm=2)
    assert isinstance(from_dataset, SpeciesMap) and from_dataset.source == Path("ortho.tif").resolve()
    np.testing.assert_array_equal(from_array.read(), from_dataset.read())
    assert forage.open_map(from_array.path).grid.gsd_m == pytest.approx(0.02)
    assert forage.map(scene(seed=1), model).path != from_array.path
    assert "pink" in from_array._repr_html_() and "<img" in from_array._repr_html_()


def test_unfamiliar_ground_and_an_unknown_size_are_warned_of(caplog):
    rgb = RGB.copy()
    rgb[2, :, :280] = 200
    result = forage.map(rgb, colour_model(gsd_m=0.01))
    assert result.summary["unfamiliar_share"] == np.mean(result.unfamiliarity.read() > 1) > 0.5
    assert "unlike the model's training data" in caplog.text and "--gsd-cm" in caplog.text
    assert result.summary["classes"]["pink"]["area_m2"] is None


@pytest.mark.parametrize("cause", ["doesn't exist", "truncated", "one band", "no valid pixel"])
def test_bad_input_gets_one_message_and_no_output(tmp_path, mosaic, forage_map, cause):
    path = tmp_path / "ortho.tif"
    if cause == "truncated":
        path.write_bytes(mosaic().read_bytes()[:600_000])
    elif cause != "doesn't exist":
        save(path, RGB[:1] if cause == "one band" else RGB * 0)
    run = forage_map("ortho.tif")
    assert (run.code, run.out, run.err.count("error:")) == (1, "", 1)
    assert "ortho.tif" in run.err.splitlines()[-1] and cause in run.err.splitlines()[-1]
    assert not list(Path("maps").glob("*"))


def test_every_sample_is_mapped_or_refused_for_a_true_reason(shared, forage_map, monkeypatch):
    monkeypatch.setattr("forage.mapping.pipeline.BLOCK_PX", 4000)
    folders = [shared / "formats/orthos", shared / "formats/rasters"]
    report = json.loads(forage_map(*folders, "--json").out)
    causes = ("one band", "no valid pixel", "--full-scale")
    refused = {
        Path(each["input"]).name: [c for c in causes if c in each["error"]] for each in report["failed"]
    }
    assert refused == {
        **{name: ["one band"] for name in ("rotated.tif", "image_colormap.tif", "inverted_lat.tif")},
        **{name: ["no valid pixel"] for name in ("all-nodata.tif", "test_with_world.png")},
        "615.tif": ["--full-scale"],  # dark reflectance, and this model knows 8-bit photos
    }
    samples = [path for folder in folders for path in folder.rglob("*") if path.suffix in PICTURE_SUFFIXES]
    assert len(report["maps"]) == len(samples) - len(refused)


def test_a_map_finds_its_photo_after_both_have_moved(tmp_path, mosaic, model):
    forage.map(mosaic("study/ortho.tif"), model, "study/maps")
    (found,) = find_maps(Path("study").rename("moved"))
    assert found.photo().path == tmp_path / "moved/ortho.tif"
    mosaic("moved/ortho.tif", seed=1)
    assert found.photo() is None
    with pytest.raises(ImageError, match="560 x 420"):
        found.photo(scene(100, 100))


@pytest.mark.parametrize("bigtiff", ["NO", "YES"])
def test_the_legend_is_embedded_without_harm(tmp_path, bigtiff):
    names = ["ground", "łubin <&>", "蒲公英"]
    path = save(tmp_path / "a.tif", AT_ONCE.species[None], BIGTIFF=bigtiff, **TILED)
    with rasterio.open(path, "r+") as dataset:
        dataset.update_tags(SITE='Łąka "A" & <B>')
    embed_legend(path, names, [(1, 2, 3)] * 3, {"LATE": "0.25"})
    with rasterio.open(path) as dataset, Image.open(path) as tiff:
        assert (dataset.tags()["SITE"], dataset.tags()["LATE"]) == ('Łąka "A" & <B>', "0.25")
        np.testing.assert_array_equal(dataset.read(1), AT_ONCE.species)
        rows = fromstring(tiff.tag_v2[42112].encode("latin-1")).findall("Item[@role='rat']/*/Row")
    assert [[cell.text for cell in row] for row in rows] == [
        [f"{n}", name, "1", "2", "3"] for n, name in enumerate(names)
    ]


def test_a_gis_sees_only_the_maps_classes_and_a_lone_raster_keeps_them(mosaic):
    model = colour_model(rule="petals")
    mapped = forage.map(mosaic(), model)
    rasterio.shutil.copy(mapped.path, "as_gdal_sees_it.vrt", driver="VRT")
    band = fromstring(Path("as_gdal_sees_it.vrt").read_text()).find("VRTRasterBand")
    assert len(band.findall("ColorTable/Entry")) == len(CLASSES)
    assert [row[1].text for row in band.findall("GDALRasterAttributeTable/Row")] == list(CLASSES)
    alone = forage.open_map(shutil.copy(mapped.path, "sent.tif"))
    assert (alone.classes, alone.colours, alone.areas) == (CLASSES, model.colours, mapped.areas)
    assert alone.rule == "petals"
    assert alone.unfamiliar_share == mapped.summary["unfamiliar_share"]


def test_a_preview_shows_a_missed_flower_as_missed_whatever_its_colour(monkeypatch):
    rgb = np.random.default_rng(0).integers(60, 100, (900, 1500, 3), np.uint8)
    rgb[200:230, 200:230] = (230, 70, 190)
    rgb[700:730, 1200:1230] = (255, 214, 0)  # the colour in which the map draws "white"
    monkeypatch.setattr("forage.mapping.pipeline.BLOCK_PX", 900)
    one, three = (forage.map(rgb, colour_model(), f"maps{n}", threads=n).illustration() for n in (1, 3))
    assert one == three
    close_ups = np.array(Image.open(io.BytesIO(one)))[-314:-14, 14:-14]
    for close_up, colour, is_outlined in [
        (close_ups[:, :457], rgb[200, 200], True),
        (close_ups[:, 471:928], rgb[700, 1200], False),
    ]:
        rows, columns = np.nonzero((close_up == colour).all(axis=2))
        assert len(rows) == 30 * 30  # at full size, and not painted over
        beside = close_up[rows.min() + 15, columns.min() - 2 : columns.min()].tolist()
        assert (beside == [[0, 0, 0], [255, 255, 255]]) == is_outlined


def test_a_foreign_map_needs_only_class_names(tmp_path):
    path = save(tmp_path / "theirs.tif", AT_ONCE.species[None])
    with pytest.raises(ImageError, match="not a species map"):
        forage.open_map(path)
    with rasterio.open(path, "r+") as dataset:
        dataset.update_tags(CLASS_NAMES='["ground", "a", "b"]')
    theirs = forage.open_map(path)
    assert theirs.to_dict()["classes"]["b"]["pixels"] == (AT_ONCE.species == 2).sum()
    assert (theirs.source, theirs.probability, theirs.footprints) == (None, None, ())
    assert theirs.illustration().startswith(b"\x89PNG")
    with rasterio.open(path, "r+") as dataset:
        dataset.update_tags(CLASS_NAMES='["ground", "a"]')
    with pytest.raises(ImageError, match="the code 2"):
        forage.open_map(path).read()
