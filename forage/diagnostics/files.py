"""Writing an audit: its page, and its suspects for a spreadsheet and for QGIS."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import geopandas
import numpy as np
import pandas
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio import Affine
from rasterio.features import shapes

from forage.diagnostics.page import audit_page
from forage.diagnostics.plants import Patch
from forage.diagnostics.report import LAYER, REPORT, SHEET, Audit, shape_numbers
from forage.diagnostics.suspects import COLUMNS, Suspect
from forage.outputs import replacing_all, write_failure
from forage.sheets import write_sheet

_NO_CRS = 'LOCAL_CS["Undefined Cartesian SRS"]'


def audit_files(folder: Path) -> list[Path]:
    return [folder / SHEET, folder / LAYER, folder / REPORT]


def write_audit(audit: Audit, folder: Path) -> None:
    page = audit_page(audit)
    rows = [
        {"rank": rank, **suspect.to_dict(), "shapes": shape_numbers(suspect)}
        for rank, suspect in enumerate(audit.suspects, 1)
    ]
    table = pandas.DataFrame(rows, columns=["rank", *COLUMNS])
    with replacing_all(audit_files(folder)) as (sheet, layer, report):
        write_sheet(sheet, list(table), table.itertuples(index=False))
        try:
            _write_layers(layer, table, audit.suspects)
        except (DataLayerError, DataSourceError) as error:
            raise write_failure(layer, str(error)) from error
        report.write_text(page, encoding="utf-8")


def _write_layers(path: Path, table: pandas.DataFrame, suspects: Sequence[Suspect]) -> None:
    """One layer for each CRS among the pictures."""
    by_crs = defaultdict(list)
    for index, suspect in enumerate(suspects):
        by_crs[suspect.patch.tile.grid.crs].append(index)
    for number, (crs, indexes) in enumerate((by_crs or {None: []}).items(), 1):
        name, outlines = (
            f"suspects_{number}".removesuffix("_1"),
            [_outline(suspects[i].patch) for i in indexes],
        )
        features = geopandas.GeoDataFrame(table.iloc[indexes], geometry=outlines, crs=crs or _NO_CRS)
        pyogrio.write_dataframe(features, path, name, driver="GPKG", geometry_type="MultiPolygon")
        # What fails as the file is closed raises nothing.
        if pyogrio.read_info(path, name, force_feature_count=True)["features"] != len(indexes):
            raise DataLayerError("the GeoPackage came out incomplete")


def _outline(patch: Patch) -> shapely.MultiPolygon:
    tile, native = patch.tile, patch.tile.labels.grid
    # QGIS hangs a plain photo below its x axis. A chip's patches go on the picture that it was cut from.
    is_plain = (tile.labels.chip or tile.labels).grid.transform.is_identity
    placed = Affine.scale(1, -1 if is_plain else 1) @ native.transform
    to_picture = Affine.scale(native.width / tile.grid.width, native.height / tile.grid.height)
    corner = Affine.translation(
        tile.window.col_off + patch.box[1].start, tile.window.row_off + patch.box[0].start
    )
    rings = shapes(patch.mask.astype(np.uint8), patch.mask, transform=placed @ to_picture @ corner)
    return shapely.MultiPolygon([shapely.geometry.shape(ring) for ring, _ in rings])
