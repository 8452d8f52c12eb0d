import json
import socket

import geopandas
import pyproj
import pytest
import shapely
from geopandas import GeoDataFrame

from forage.errors import SheetError
from forage.geo import vectors
from forage.geo.vectors import read_vectors, write_layer

PLOT = shapely.box(434_000, 3_774_000, 434_010, 3_774_020)


def plots(*geometries):
    return GeoDataFrame({"name": ["Süd"] * len(geometries)}, geometry=list(geometries), crs=32611)


@pytest.mark.parametrize("suffix", ["gpkg", "shp", "geojson", "fgb", "kml"])
def test_each_format_arrives_flat_and_with_its_crs(tmp_path, suffix):
    plots(shapely.force_3d(PLOT)).to_crs(4326).to_file(
        tmp_path / f"plots.{suffix}", driver={"kml": "KML"}.get(suffix)
    )
    features = read_vectors(tmp_path / f"plots.{suffix}").to_crs(32611)
    assert shapely.hausdorff_distance(features.geometry[1], PLOT) < 0.001
    assert not features.has_z.any() and "Süd" in features.to_numpy()


def test_rings_are_repaired_and_empty_features_left_out(caplog):
    features = read_vectors(plots(None, shapely.Polygon([(0, 0), (2, 2), (2, 0), (0, 2)])))
    assert (features.index.tolist(), features.is_valid.all(), features.area.sum()) == ([2], True, 2)
    assert "without geometry" in caplog.text


def test_geojson_without_a_crs_is_degrees_only_if_it_can_be(tmp_path):
    for geometry, epsg in ((shapely.Point(10, 50), 4326), (PLOT, None)):
        (tmp_path / "a.geojson").write_text(shapely.to_geojson(geometry))
        crs = read_vectors(tmp_path / "a.geojson").crs
        assert (crs and crs.to_epsg()) == epsg


def test_one_of_several_layers_must_be_named(tmp_path):
    file = tmp_path / "study.gpkg"
    plots(PLOT).to_file(file, layer="plants")
    plots(PLOT, PLOT).to_file(file, layer="plots")
    with pytest.raises(SheetError, match="plants, plots"):
        read_vectors(file)
    assert len(read_vectors(f"{file}|layername=plots")) == 2


def test_a_damaged_or_oversized_file_is_refused(tmp_path, monkeypatch):
    plots(PLOT).to_file(tmp_path / "a.shp")
    monkeypatch.setattr(vectors, "MAX_VERTICES", 4)
    with pytest.raises(SheetError, match="5 vertices"):
        read_vectors(tmp_path / "a.shp")
    (tmp_path / "a.shx").unlink()
    with pytest.raises(SheetError, match="all of its parts"):
        read_vectors(tmp_path / "a.shp")


def test_no_file_makes_it_fetch_a_url(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/a.geojson"
        virtual = f'<OGRVRTLayer name="a"><SrcDataSource>{url}</SrcDataSource></OGRVRTLayer>'
        virtual = f"<OGRVRTDataSource>{virtual}</OGRVRTDataSource>"
        linked = json.loads(plots(PLOT).to_json()) | {"crs": {"type": "link", "properties": {"href": url}}}
        contents = dict.fromkeys(["a.gpkg", "a.shp", "a.kml", "a.geojson", "a.vrt"], virtual)
        for name, content in (contents | {"linked.geojson": json.dumps(linked)}).items():
            (tmp_path / name).write_text(content)
            with pytest.raises(SheetError):
                read_vectors(tmp_path / name)
        with pytest.raises(SheetError, match="no such file"):
            read_vectors(url)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_geopackage_keeps_a_utm_zone_in_feet(tmp_path):
    in_metres = pyproj.CRS(32632).to_wkt("WKT1_GDAL").replace(',AUTHORITY["EPSG","32632"]', "")
    in_feet = in_metres.replace('UNIT["metre",1,AUTHORITY["EPSG","9001"]]', 'UNIT["foot",0.3048]')
    crs = in_feet.replace("500000", repr(500_000 / 0.3048)).replace("WGS 84 / UTM zone 32N", "unknown")
    point = geopandas.GeoDataFrame(geometry=[shapely.Point(1_640_420, 18_000_000)], crs=crs)
    write_layer(path := tmp_path / "a.gpkg", "a", [point, point], "Point", final_path=path)
    assert geopandas.read_file(path).to_crs(4326).geometry.x.tolist() == pytest.approx([9, 9], abs=1e-4)
