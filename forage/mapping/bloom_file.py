"""A map's counted blooms, as a GeoPackage of points.

This is the one vector file that doesn't go through pyogrio. Importing that takes as long as mapping a photo,
and GDAL holds a new spatial index in memory. A GeoPackage is an SQLite database, so points are streamed into
it with the standard library: https://www.geopackage.org/spec120/
"""

import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import lru_cache
from itertools import islice
from pathlib import Path
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray
from rasterio.crs import CRS
from rasterio.windows import Window

from forage.classes import name_key
from forage.errors import ImageError
from forage.geo.grid import Grid, bounds_of, gis_transform
from forage.models.base import Blooms
from forage.outputs import write_failure

_POINT = np.dtype([("header", "S4"), ("srs_id", "<i4"), ("wkb_header", "S5"), ("x", "<f8"), ("y", "<f8")])
_FETCHED = np.dtype(
    [("species", "O"), ("probability", "f4"), ("column", "f8"), ("row", "f8"), ("point", "S16")]
)
_HEADER = b"GP\x00\x01"  # little-endian, without an envelope
_WKB_HEADER = b"\x01\x01\x00\x00\x00"  # a little-endian point
_OWN_SRS_ID = 100_000
_NO_CRS = (
    "Undefined SRS",
    99_999,
    "GDAL",
    99_999,
    'LOCAL_CS["Undefined SRS",LOCAL_DATUM["unknown",32767],UNIT["unknown",0],'
    'AXIS["Easting",EAST],AXIS["Northing",NORTH]]',
)
"""What GDAL and QGIS read as having no CRS."""
_ROWS_PER_INSERT = 1000
_ROWS_PER_FETCH = 100_000
_UNMOVED_PX = 0.001

_TABLES = """
PRAGMA application_id = 0x47504B47;
PRAGMA user_version = 10200;
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
CREATE TABLE gpkg_spatial_ref_sys (
    srs_name TEXT NOT NULL, srs_id INTEGER NOT NULL PRIMARY KEY, organization TEXT NOT NULL,
    organization_coordsys_id INTEGER NOT NULL, definition TEXT NOT NULL, description TEXT);
CREATE TABLE gpkg_contents (
    table_name TEXT NOT NULL PRIMARY KEY, data_type TEXT NOT NULL, identifier TEXT UNIQUE,
    description TEXT DEFAULT '',
    last_change DATETIME NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ','now')),
    min_x DOUBLE, min_y DOUBLE, max_x DOUBLE, max_y DOUBLE,
    srs_id INTEGER REFERENCES gpkg_spatial_ref_sys(srs_id));
CREATE TABLE gpkg_geometry_columns (
    table_name TEXT NOT NULL UNIQUE REFERENCES gpkg_contents(table_name), column_name TEXT NOT NULL,
    geometry_type_name TEXT NOT NULL, srs_id INTEGER NOT NULL REFERENCES gpkg_spatial_ref_sys(srs_id),
    z TINYINT NOT NULL, m TINYINT NOT NULL, PRIMARY KEY (table_name, column_name));
CREATE TABLE gpkg_extensions (
    table_name TEXT, column_name TEXT, extension_name TEXT NOT NULL, definition TEXT NOT NULL,
    scope TEXT NOT NULL, UNIQUE (table_name, column_name, extension_name));
CREATE TABLE blooms (
    fid INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, geom POINT,
    species TEXT, probability FLOAT, "column" REAL, "row" REAL);
CREATE VIRTUAL TABLE rtree_blooms_geom USING rtree(id, minx, maxx, miny, maxy);
INSERT INTO gpkg_spatial_ref_sys VALUES
    ('Undefined Cartesian SRS', -1, 'NONE', -1, 'undefined', NULL),
    ('Undefined geographic SRS', 0, 'NONE', 0, 'undefined', NULL);
INSERT INTO gpkg_extensions VALUES ('blooms', 'geom', 'gpkg_rtree_index',
    'http://www.geopackage.org/spec120/#extension_rtree', 'write-only');
"""
_IS_PLACED = "(NEW.geom NOT NULL AND NOT ST_IsEmpty(NEW.geom))"
_INDEX_NEW = """INSERT OR REPLACE INTO rtree_blooms_geom
    VALUES (NEW.fid, ST_MinX(NEW.geom), ST_MaxX(NEW.geom), ST_MinY(NEW.geom), ST_MaxY(NEW.geom));"""
_FORGET_OLD = "DELETE FROM rtree_blooms_geom WHERE id = OLD.fid;"
_TRIGGERS = {
    "insert": f"INSERT ON blooms WHEN {_IS_PLACED} BEGIN {_INDEX_NEW}",
    "update1": f"UPDATE OF geom ON blooms WHEN OLD.fid = NEW.fid AND {_IS_PLACED} BEGIN {_INDEX_NEW}",
    "update2": f"UPDATE OF geom ON blooms WHEN OLD.fid = NEW.fid AND NOT {_IS_PLACED} BEGIN {_FORGET_OLD}",
    "update3": f"UPDATE ON blooms WHEN OLD.fid != NEW.fid AND {_IS_PLACED} BEGIN {_FORGET_OLD} {_INDEX_NEW}",
    "update4": f"UPDATE ON blooms WHEN OLD.fid != NEW.fid AND NOT {_IS_PLACED} BEGIN {_FORGET_OLD}",
    "delete": f"DELETE ON blooms WHEN OLD.geom NOT NULL BEGIN {_FORGET_OLD}",
}
"""They keep the index right while someone corrects the points in a GIS."""


@contextmanager
def writing_blooms(path: Path, grid: Grid, classes: Sequence[str]) -> Iterator[Callable[[Blooms], None]]:
    """Yield a function that appends blooms, which are in the pixels of `grid`, to a new file."""
    srs = _srs_row(grid.crs)
    try:
        # Nobody else knows of the file yet, and some cluster file systems have no locks.
        with closing(_connect(path, "nolock=1")) as database:
            database.executescript(_TABLES)
            database.executemany(
                "INSERT OR REPLACE INTO gpkg_spatial_ref_sys VALUES (?, ?, ?, ?, ?, NULL)",
                [_srs_row(CRS.from_epsg(4326)), srs],
            )
            index = _SpatialIndex(database)
            yield lambda blooms: index.add(_insert(database, blooms, grid, classes, srs_id=srs[1]))
            index.finish()
            _describe(database, grid, srs_id=srs[1])
            database.commit()
    except sqlite3.OperationalError as error:
        raise write_failure(path, str(error)) from error


def _insert(
    database: sqlite3.Connection, blooms: Blooms, grid: Grid, classes: Sequence[str], srs_id: int
) -> np.ndarray:
    """Append the blooms from the top down, and return their points."""
    blooms = blooms[np.lexsort((blooms.columns, blooms.rows))]
    points = np.empty(len(blooms), _POINT)
    points[["header", "srs_id", "wkb_header"]] = _HEADER, srs_id, _WKB_HEADER
    points["x"], points["y"] = gis_transform(grid) @ (blooms.columns, blooms.rows)
    names = np.array(classes, object)[blooms.codes]
    fields = [points.view(f"V{_POINT.itemsize}"), names, blooms.probability, blooms.columns, blooms.rows]
    # Many rows to a statement, since Python lets go of the GIL for each and must then queue for it.
    for start in range(0, len(blooms), _ROWS_PER_INSERT):
        rows = np.column_stack([field[start : start + _ROWS_PER_INSERT].astype(object) for field in fields])
        places = ", ".join("(NULL, ?, ?, ?, ?, ?)" for _ in range(len(rows)))
        database.execute(f"INSERT INTO blooms VALUES {places}", rows.ravel().tolist())
    return points


def _describe(database: sqlite3.Connection, grid: Grid, srs_id: int) -> None:
    database.execute(
        "INSERT INTO gpkg_contents (table_name, data_type, identifier, min_x, min_y, max_x, max_y, srs_id) "
        "VALUES ('blooms', 'features', 'blooms', ?, ?, ?, ?, ?)",
        (*_bounds_in_gis(grid.whole, grid), srs_id),
    )
    database.execute(
        "INSERT INTO gpkg_geometry_columns VALUES ('blooms', 'geom', 'POINT', ?, 0, 0)", [srs_id]
    )
    for name, trigger in _TRIGGERS.items():
        database.execute(f"CREATE TRIGGER rtree_blooms_geom_{name} AFTER {trigger} END")


@lru_cache(maxsize=8)
def _srs_row(crs: CRS | None) -> tuple[str, int, str, int, str]:
    if crs is None:
        return _NO_CRS
    if code := crs.to_epsg(confidence_threshold=100):
        return f"EPSG:{code}", code, "EPSG", code, crs.to_wkt()
    return "The picture's CRS", _OWN_SRS_ID, "NONE", _OWN_SRS_ID, crs.to_wkt()


class _SpatialIndex:
    """Fills SQLite's R-tree from the leaves up, which is ten times faster than inserting into it.

    Points come block by block and row by row, so those that are neighbours in the file share a leaf. The
    layout of a node is given at the top of SQLite's ``rtree.c``.
    """

    _ENTRY = np.dtype(
        [("id", ">i8"), ("low_x", ">f4"), ("high_x", ">f4"), ("low_y", ">f4"), ("high_y", ">f4")]
    )
    _ROOT = 1

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        (self._node_bytes,) = database.execute("SELECT length(data) FROM rtree_blooms_geom_node").fetchone()
        self._capacity = (self._node_bytes - 4) // self._ENTRY.itemsize
        self._leaves = [np.empty(0, self._ENTRY)]
        self._next_point = 1
        self._next_node = self._ROOT + 1

    def add(self, points: np.ndarray) -> None:
        """Index the points that were last inserted."""
        if not len(points):
            return
        entries = np.empty(len(points), self._ENTRY)
        entries["id"] = self._next_point + np.arange(len(points))
        for axis in "xy":
            rounded = points[axis].astype(np.float32)
            entries[f"low_{axis}"] = np.nextafter(rounded, np.float32(-np.inf))
            entries[f"high_{axis}"] = np.nextafter(rounded, np.float32(np.inf))
        self._database.execute(
            "INSERT INTO rtree_blooms_geom_rowid SELECT fid, :leaf + (fid - :first) / :capacity "
            "FROM blooms WHERE fid >= :first",
            {"leaf": self._next_node, "first": self._next_point, "capacity": self._capacity},
        )
        self._next_point += len(points)
        self._leaves.append(self._pack(entries))

    def finish(self) -> None:
        level = np.concatenate(self._leaves, dtype=self._ENTRY)
        depth = 0
        while len(level) > 1:
            parents = self._next_node + np.arange(len(level)) // self._capacity
            pairs = zip(level["id"].tolist(), parents.tolist(), strict=True)
            self._database.executemany("INSERT INTO rtree_blooms_geom_parent VALUES (?, ?)", pairs)
            level = self._pack(level)
            depth += 1
        if len(level):
            self._make_root(int(level["id"][0]), depth)

    def _pack(self, entries: np.ndarray) -> np.ndarray:
        """Store entries in new nodes, and return an entry for each of those."""
        starts = np.arange(0, len(entries), self._capacity)
        nodes = np.empty(len(starts), self._ENTRY)
        nodes["id"] = self._next_node + np.arange(len(starts))
        for axis in "xy":
            nodes[f"low_{axis}"] = np.minimum.reduceat(entries[f"low_{axis}"], starts)
            nodes[f"high_{axis}"] = np.maximum.reduceat(entries[f"high_{axis}"], starts)
        contents = (
            (len(part).to_bytes(4) + part.tobytes()).ljust(self._node_bytes, b"\0")
            for part in np.split(entries, starts[1:])
        )
        rows = zip(nodes["id"].tolist(), contents, strict=True)
        self._database.executemany("INSERT INTO rtree_blooms_geom_node VALUES (?, ?)", rows)
        self._next_node += len(nodes)
        return nodes

    def _make_root(self, node: int, depth: int) -> None:
        """The root has a fixed number, and starts with the tree's depth."""
        execute = self._database.execute
        (data,) = execute("SELECT data FROM rtree_blooms_geom_node WHERE nodeno = ?", [node]).fetchone()
        execute("DELETE FROM rtree_blooms_geom_node WHERE nodeno = ?", [node])
        execute(
            "REPLACE INTO rtree_blooms_geom_node VALUES (?, ?)", [self._ROOT, depth.to_bytes(2) + data[2:]]
        )
        table, column = ("parent", "parentnode") if depth else ("rowid", "nodeno")
        execute(f"UPDATE rtree_blooms_geom_{table} SET {column} = ? WHERE {column} = ?", [self._ROOT, node])


def read_blooms(path: Path, grid: Grid, classes: Sequence[str], window: Window | None = None) -> Blooms:
    """The blooms whose centres lie in a window, or all of them, in the file's order and the grid's pixels."""
    query = 'SELECT species, probability, "column", "row", substr(geom, -16) FROM blooms WHERE geom NOT NULL'
    bounds: Sequence[float] = ()
    if window is not None:
        query += """ AND fid IN
            (SELECT id FROM rtree_blooms_geom WHERE maxx >= ? AND maxy >= ? AND minx <= ? AND miny <= ?)"""
        bounds = _bounds_in_gis(window, grid)
    parts = []
    with _reading(path) as database:
        found = database.execute(f"{query} ORDER BY fid", bounds)
        while len(batch := np.fromiter(islice(found, _ROWS_PER_FETCH), _FETCHED)):
            # The points decide, since one that was moved or added in a GIS has no true column and row.
            xs, ys = np.frombuffer(batch["point"].tobytes(), "<f8").reshape(-1, 2).T
            drawn = np.array(~gis_transform(grid) @ (xs, ys))
            noted = np.array([batch["column"], batch["row"]])
            columns, rows = np.where(np.abs(noted - drawn) < _UNMOVED_PX, noted, drawn)
            codes = _codes(batch["species"].tolist(), classes, path)
            parts.append(Blooms(codes, columns, rows, batch["probability"]).within(window or grid.whole))
    return Blooms.joined(parts)


def count_blooms(path: Path, classes: Sequence[str]) -> NDArray[np.int64]:
    """By class code."""
    with _reading(path) as database:
        counts = dict(database.execute("SELECT species, count(*) FROM blooms WHERE geom NOT NULL GROUP BY 1"))
    return np.bincount(_codes(list(counts), classes, path), list(counts.values()), len(classes)).astype(
        np.int64
    )


def _codes(names: Sequence[str | None], classes: Sequence[str], path: Path) -> NDArray[np.uint8]:
    by_key = {name_key(name): code for code, name in enumerate(classes) if code}
    codes = {}
    for name in set(names):
        if name_key(name or "") not in by_key:
            raise ImageError(
                f"{path} has a point whose species is {repr(name) if name else 'blank'}. Give each point one "
                f"of the map's species: {', '.join(classes[1:])}."
            )
        codes[name] = by_key[name_key(name or "")]
    return np.fromiter(map(codes.get, names), np.uint8, len(names))


@contextmanager
def _reading(path: Path) -> Iterator[sqlite3.Connection]:
    # While a GIS has the file open, its saved edits wait in a log, and reading that takes locks.
    is_open_elsewhere = Path(f"{path}-wal").exists()
    try:
        with closing(_connect(path, "mode=ro" if is_open_elsewhere else "immutable=1")) as database:
            layers = database.execute("SELECT table_name FROM gpkg_geometry_columns").fetchall()
            if other := next((name for (name,) in layers if name != "blooms"), None):
                raise ImageError(
                    f"{path} has a layer {other!r}, and only the layer 'blooms' is counted. Save your edits "
                    "in that one, and keep other layers in another file."
                )
            yield database
    except sqlite3.DatabaseError as error:
        raise ImageError(f"{path} is damaged ({error}). Map the picture again, with --overwrite.") from error


def _connect(path: Path, option: str) -> sqlite3.Connection:
    return sqlite3.connect(f"file:{quote(os.fsencode(path))}?{option}", uri=True)


def _bounds_in_gis(window: Window, grid: Grid) -> tuple[float, float, float, float]:
    """The least x and y, then the greatest."""
    left, top, right, bottom = bounds_of(window)
    xs, ys = gis_transform(grid) @ (
        np.array([left, left, right, right]),
        np.array([top, bottom, top, bottom]),
    )
    return float(xs.min()), float(ys.min()), float(xs.max()), float(ys.max())
