"""Reading vector files from a GIS, and writing GeoPackages."""

import logging
import os
import re
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from forage.errors import SheetError, UsageError
from forage.geo.crs import ASSUMED_DEGREES
from forage.outputs import write_failure
from forage.safe_read import LARGEST, MAX_SHAPES, MAX_VERTICES, check_size, read_json, read_xml

if TYPE_CHECKING:
    from geopandas import GeoDataFrame
    from shapely import Geometry

log = logging.getLogger(__name__)

# GDAL goes by content, and some of its formats fetch URLs. So each file must be what its name says.
_SIGNATURES = {".gpkg": b"SQLite format 3\0", ".shp": b"\0\0\x27\x0a", ".fgb": b"fgb\x03fgb"}
_XML_SUFFIXES = (".kml", ".gpx")
_JSON_SUFFIXES = (".geojson", ".json")
VECTOR_SUFFIXES = (*_SIGNATURES, *_XML_SUFFIXES, *_JSON_SUFFIXES)
# The first code is the horizontal CRS, in a compound one too.
_CRS_CODE = re.compile(r"(EPSG|ESRI|OGC)(?:[:/][\d.]*)?[:/](\d+|CRS\d+)", re.IGNORECASE)
_MOST_DIAGONALS = 100


def read_vectors(source: "str | os.PathLike[str] | GeoDataFrame") -> "GeoDataFrame":
    """Read a GeoPackage, Shapefile, GeoJSON, FlatGeobuf, KML or GPX file, or tidy a GeoDataFrame.

    Parameters
    ----------
    source
        The file. Where a GeoPackage has several layers, ``file.gpkg|layername=NAME`` picks one, as in QGIS.

    Returns
    -------
    GeoDataFrame
        Valid, flat geometries in the file's order, indexed by their position in it from 1.
        Features without geometry are left out, with a warning.
    """
    import numpy as np
    import shapely
    from pandas.api.types import is_scalar

    if not (isinstance(source, str | os.PathLike) or getattr(source, "active_geometry_name", None)):
        raise UsageError(f"This {type(source).__name__} has no shapes. Give a vector file or a GeoDataFrame.")
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "The GeoDataFrame"
    features = _read(name) if isinstance(source, str | os.PathLike) else source.copy()
    if features.active_geometry_name != "geometry":
        features = features.rename_geometry("geometry")
    features.index = range(1, len(features) + 1)
    # A field may hold lists or objects, where every reader expects one value a cell.
    for field in features.columns[features.dtypes == np.dtype(object)]:
        features[field] = features[field].map(lambda cell: cell if is_scalar(cell) else str(cell))
    vertices = shapely.get_num_coordinates(features.geometry.array)
    if len(features) > MAX_SHAPES or vertices.sum() > MAX_VERTICES:
        raise SheetError(
            f"{name} has {len(features):,} features with {vertices.sum():,} vertices; the limits are "
            f"{MAX_SHAPES:,} and {MAX_VERTICES:,}. Simplify it or split it."
        )
    if not vertices.all():
        log.warning("%s: features without geometry are left out (%d).", name, (vertices == 0).sum())
        features = features[vertices > 0]
    if not (abs(shapely.get_coordinates(features.geometry.array)) < LARGEST).all():
        raise SheetError(
            f"{name} has coordinates that are impossible in its CRS. Set the right CRS on the layer."
        )
    geometries = np.asarray(shapely.force_2d(features.geometry.array)).copy()
    broken = ~shapely.is_valid(geometries)
    for number, geometry in zip(features.index[broken], geometries[broken], strict=True):
        if _is_scribble(geometry):
            raise SheetError(f"{name}: the outline of feature {number} crosses itself all over. Redraw it.")
    # "structure" keeps all that a ring encloses, where the default cuts out what it encloses twice.
    geometries[broken] = shapely.make_valid(geometries[broken], method="structure", keep_collapsed=False)
    features = features.set_geometry(geometries, crs=features.crs)
    # A GeoPackage must have some CRS, and so has undefined ones.
    is_undefined = features.crs and "undefined" in features.crs.name.lower()
    return features.set_crs(None, allow_override=True) if is_undefined else features


def write_layer(
    path: Path, layer: str, batches: "Iterable[GeoDataFrame]", geometry_type: str, *, final_path: Path
) -> None:
    """Add a layer to a GeoPackage, a batch of features at a time, and check that all of it was written.

    Parameters
    ----------
    path
        A temporary file from ``outputs.replacing``. It is created if it doesn't exist.
    batches
        At least one, which may be empty.
    geometry_type
        Such as "Point" or "MultiPolygon". Polygons are promoted to the second.
    final_path
        The name that the file will have, for messages.

    Raises
    ------
    OutputError
        If the disk is full or the folder can't be written.
    """
    import pyogrio
    from pyogrio.errors import DataLayerError, DataSourceError

    count = 0
    try:
        for number, features in enumerate(batches):
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "'crs' was not provided")
                pyogrio.write_dataframe(
                    _with_crs_named(features),
                    path,
                    layer,
                    driver="GPKG",
                    geometry_type=geometry_type,
                    promote_to_multi=geometry_type.startswith("Multi"),
                    append=number > 0,
                )
            count += len(features)
        # What fails as the file is closed raises nothing. The spatial index is the last thing written.
        written = pyogrio.read_info(path, layer, force_feature_count=True)
    except (DataLayerError, DataSourceError) as error:
        raise write_failure(final_path, str(error)) from error
    if written["features"] != count or not written["capabilities"]["fast_spatial_filter"]:
        raise write_failure(final_path, "the GeoPackage came out incomplete")


def _with_crs_named(features: "GeoDataFrame") -> "GeoDataFrame":
    """GDAL takes any UTM without a code for EPSG's, which is in metres. So one in other units gets a code."""
    crs = features.crs
    if not (crs and crs.is_projected) or crs.axis_info[0].unit_conversion_factor == 1:
        return features
    named = {"id": {"authority": "CUSTOM", "code": 100_000}, **crs.to_json_dict()}
    return features.set_crs(type(crs).from_json_dict(named), allow_override=True)


def split_layer(source: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """The file and the layer in ``file.gpkg|layername=NAME``."""
    path, _, layer = os.fspath(source).partition("|layername=")
    return Path(path), layer or None


def _is_scribble(geometry: "Geometry") -> bool:
    """Whether hundreds of edges reach right across a shape. A repair would find millions of crossings."""
    import numpy as np
    import shapely

    corners = shapely.get_coordinates(geometry)
    steps = np.hypot(*np.diff(corners, axis=0).T)
    return (steps**2).sum() > _MOST_DIAGONALS * (np.ptp(corners, axis=0) ** 2).sum()


def _read(name: str) -> "GeoDataFrame":
    import pyogrio

    path, layer = split_layer(name)
    suffix = path.suffix.lower()
    if suffix not in VECTOR_SUFFIXES:
        raise SheetError(
            f"{path} is not a vector file that forage reads. Save it as one of {', '.join(VECTOR_SUFFIXES)}."
        )
    if suffix in _JSON_SUFFIXES:
        return _read_geojson(path)
    check_size(path)
    if not _is_what_it_says(path, suffix):
        raise SheetError(f"{path} is not really a {suffix} file. Export it again from your GIS.")
    try:
        with warnings.catch_warnings(action="ignore"):  # about open rings and M values, both dealt with
            return pyogrio.read_dataframe(path.resolve(), layer=layer or _only_layer(path), on_invalid="fix")
    except SheetError:
        raise
    except Exception as cause:  # Besides its own errors, pyogrio raises whatever the damage leads to.
        raise SheetError(
            f"{name} can't be read ({cause}). Export it again, or copy all of its parts."
        ) from None


def _is_what_it_says(path: Path, suffix: str) -> bool:
    if suffix in _XML_SUFFIXES:
        return read_xml(path).tag == suffix[1:]
    with path.open("rb") as file:
        return file.read(16).startswith(_SIGNATURES[suffix])


def _only_layer(path: Path) -> str:
    import pyogrio

    spatial = [name for name, geometry in pyogrio.list_layers(path.resolve()) if geometry]
    filled = [
        name
        for name in spatial
        if pyogrio.read_info(path.resolve(), layer=name, force_feature_count=True)["features"]
    ]
    if len(filled) > 1:
        raise SheetError(
            f"{path} has the layers {', '.join(filled)}. Name one, as in '{path}|layername={filled[0]}'."
        )
    if not spatial:
        raise SheetError(f"{path} has no layer of shapes. Export the layer that you drew.")
    return (filled or spatial)[0]


def _read_geojson(path: Path) -> "GeoDataFrame":
    """Parsed here, because GDAL would follow a link to a CRS."""
    from geopandas import GeoDataFrame
    from pyproj import CRS
    from pyproj.exceptions import CRSError

    document = read_json(path)
    try:
        listed = document.get("features", [document])
        listed = [item if "geometry" in item else {"geometry": item} for item in listed]
        features = (
            GeoDataFrame.from_features([{"properties": None, **item} for item in listed])
            if listed
            else GeoDataFrame(geometry=[])
        )
        declared = document.get("crs") and document["crs"]["properties"]
        if declared is not None:
            declared = f"EPSG:{declared['code']}" if "code" in declared else declared.get("name", "")
    except Exception as cause:  # geopandas and shapely take the structure on trust.
        raise SheetError(f"{path} is not valid GeoJSON ({cause}). Export it again from your GIS.") from None
    if declared is None:
        # The standard says degrees, but files with projected coordinates and no word of it are common.
        degrees = CRS.from_json_dict(CRS.from_epsg(4326).to_json_dict() | {"name": ASSUMED_DEGREES})
        return features.set_crs(degrees) if abs(features.total_bounds).max() <= 180 else features
    try:
        code = _CRS_CODE.search(str(declared))
        return features.set_crs(f"{code[1]}:{code[2]}" if code else "unknown")
    except CRSError:
        raise SheetError(
            f"{path} gives its CRS as {declared!r}, not as an EPSG code. Export it again."
        ) from None
