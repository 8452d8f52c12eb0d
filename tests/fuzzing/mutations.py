"""Each function spoils one kind of file, knowing its structure: (bytes, random.Random) to bytes."""

import copy
import csv
import io
import json
import re
import sqlite3
import struct
import zipfile
from contextlib import closing, suppress
from xml.etree import ElementTree

import numpy as np
from PIL import Image, PngImagePlugin

NAN, INF = float("nan"), float("inf")
NUMBERS = [0, 1, -1, 2, 0.5, 249, 255, 4000, 999_999, -999_999, 2**31, 10**11, 10**30, 10**400]
NUMBERS += [1e-300, 1e29, 1e308, -1e308, NAN, INF]
TEXTS = ["", " ", "NA", "-", "none", "ground", "__ignore__", "\u200b", "\0", "é" * 300, "x/" * 3000]
TEXTS += ["/", ".", "..", "a|layername=", '"', "a\nb", "1,234", "1, 2", "1e6, 1e6", "EPSG:4978", "4326"]
TEXTS += ["3 June 99999999999999999999", "0001-01-01", "9" * 5000, "1" + " " * 100_000 + "x", "٣", "²"]
TEXTS += ["A1:XFD1048576", "A1:A1048576", "XFD1048576", "ZZZ99999999999", "left", "true"]
KINDS = ["polygon", "rectangle", "circle", "line", "linestrip", "points", "mask"]
KINDS += ["Point", "LineString", "MultiPolygon", "GeometryCollection", "Feature"]
VALUES = [*NUMBERS, *TEXTS, *KINDS, None, True, [], {}, [[]], [1, 2], [[1, 2, 3]], {"a": 1}, "\ud800"]


def text(rng):
    return str(rng.choice(rng.choice([NUMBERS, TEXTS])))


def raw(data, rng):
    """Cut the file short, or overwrite a byte or a count, most often near either end."""
    reach = min(len(data), rng.choice([200, 2000, len(data)]))
    at = rng.choice([rng.randrange(reach), len(data) - 1 - rng.randrange(reach)])
    if rng.random() < 0.15:
        return data[:at]
    count = struct.pack(rng.choice(["<I", ">I"]), rng.choice([0, 1, 10**6, 10**9, 2**31 - 1, 2**32 - 1]))
    new = rng.choice([rng.randbytes(1), count])
    return data[:at] + new + data[at + len(new) :]


def _places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from _places(item)


def _scaled(value, factor):
    if isinstance(value, list):
        return [_scaled(item, factor) for item in value]
    return value * factor if type(value) in (int, float) else value


def json_document(data, rng):
    document = json.loads(data)
    # By key first, or the many coordinates would get all the attention.
    places = list(_places(document))
    chosen = rng.choice(list(dict.fromkeys(key for _, key in places)))
    parent, key = rng.choice([place for place in places if place[1] == chosen])
    old, way = parent[key], rng.randrange(10)
    if way == 0:
        del parent[key]
    elif way == 1:
        parent[key] = (old if isinstance(old, list) else [old]) * rng.choice([2, 30])
    elif way == 2:
        parent[key] = _scaled(old, rng.choice([-1, 0, 1e-9, 50, 3000, 1e9]))
    elif way == 3:
        parent[key], depth = "<deep>", rng.choice([1, 70, 900, 100_000])
        return json.dumps(document).replace('"<deep>"', "[" * depth + json.dumps(old) + "]" * depth).encode()
    elif way == 4:
        other, name = rng.choice(places)
        parent[key] = copy.deepcopy(other[name])
    elif way == 5:
        repeated = f"{json.dumps(rng.choice([*map(str, document)]))}: {json.dumps(rng.choice(VALUES))}"
        return f"{json.dumps(document)[:-1]}, {repeated}}}".encode()
    else:
        parent[key] = rng.choice(NUMBERS if type(old) in (int, float) and way > 6 else VALUES)
    return json.dumps(document).encode()


def xml_document(data, rng):
    root = ElementTree.fromstring(data)
    if not (pairs := [(parent, child) for parent in root.iter() for child in parent]):
        return raw(data, rng)
    (parent, child), way = rng.choice(pairs), rng.randrange(8)
    if way == 0:
        parent.remove(child)
    elif way == 1:
        parent.extend([child] * rng.choice([1, 30]))
    elif way == 2:
        child.tag = rng.choice(pairs)[1].tag
    elif way == 3:
        encoding = rng.choice(["utf-16", "latin-1", "gbk", "hex", "nonsense"])
        return f'<?xml version="1.0" encoding="{encoding}"?>'.encode() + ElementTree.tostring(root)
    elif child.attrib and (way > 4 or not child.text):
        child.set(rng.choice(list(child.attrib)), text(rng))
    else:
        child.text = (
            re.sub(r"[\d.]+", lambda _: text(rng), child.text or "0", count=1) if way % 2 else text(rng)
        )
    return ElementTree.tostring(root)


def table(data, rng):
    rows = list(csv.reader(io.StringIO(data.decode())))
    row, column, way = rng.randrange(len(rows)), rng.randrange(len(rows[0])), rng.randrange(12)
    if way == 0:
        del rows[row]
    elif way == 1:
        rows += [rows[row]] * rng.choice([1, 30])
    elif way == 2:
        rows = [cells[:column] + cells[column + 1 :] for cells in rows]
    elif way == 3:
        rows[row] = rng.choice([rows[row][:column], rows[row] + [rng.choice(["", "x"])] * 20_000])
    elif way == 4:
        rows[row][column] = rng.choice(rng.choice(rows))
    elif way == 5:
        rows = rows[:row]
    else:
        value = text(rng)
        for cells in rows[1:] if way > 9 else [rows[row]]:
            cells[column] = value
    csv.writer(written := io.StringIO(), delimiter=rng.choice(",,,;\t")).writerows(rows)
    return written.getvalue().encode()


def array(data, rng):
    values, way = np.load(io.BytesIO(data)), rng.randrange(6)
    if way == 0:
        shape = rng.choice([(10**12,), (0, 10**9), (-1,), (), values.shape[::-1]])
        header = {"descr": values.dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(buffer := io.BytesIO(), header)
        return buffer.getvalue() + rng.choice([b"", values.tobytes()])
    if way == 1:
        return raw(data, rng)
    if way == 2:
        values = rng.choice([values[:0], values[..., :-1], values[None], values.T, np.repeat(values, 2, 0)])
    elif way == 3:
        values = values.astype(rng.choice([object, ">f4", "f8", "i1", "U1"]))
    else:
        with np.errstate(all="ignore"):
            value = np.array(rng.choice([0, -1, 127, 255, 1e9, 3e38, NAN])).astype(values.dtype)
        values.flat[rng.choice([slice(None), rng.randrange(values.size)])] = value
    np.save(buffer := io.BytesIO(), values)
    return buffer.getvalue()


_BY_SUFFIX = {"json": json_document, "npy": array, "xml": xml_document, "rels": xml_document}


def archive(data, rng):
    """Spoil a member of a ZIP file, or what its directory says of one."""
    with zipfile.ZipFile(io.BytesIO(data)) as source:
        members = {name: source.read(name) for name in source.namelist()}
    central = [name for name in members if re.search(r"\.json|worksheets/|graph|onnx", name)]
    name, way = rng.choice(rng.choice([central, list(members)])), rng.randrange(12)
    if way == 0:
        del members[name]
    elif way > 1:
        spoil = _BY_SUFFIX.get(name.rpartition(".")[2], raw)
        members[name] = spoil(members[name], rng)
    with zipfile.ZipFile(written := io.BytesIO(), "w") as target:
        for member in members.items():
            target.writestr(*member)
        if way == 1:
            lie = rng.choice(["file_size", "compress_size", "header_offset", "compress_type", "flag_bits"])
            setattr(target.getinfo(name), lie, rng.choice([0, 1, 8, 12, 14, 99, 60_000]))
    return written.getvalue()


def database(data, rng):
    """Spoil a GeoPackage: a column, a geometry or a whole table."""
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
        db.deserialize(data)
        for (trigger,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'trigger'").fetchall():
            db.execute(f'DROP TRIGGER "{trigger}"')
        layer = db.execute("SELECT table_name FROM gpkg_contents").fetchone()[0]
        name = rng.choice(["gpkg_contents", "gpkg_geometry_columns", "gpkg_ogr_contents", layer, layer])
        name = rng.choice([name, name, name, "gpkg_spatial_ref_sys"])
        column = rng.choice(db.execute(f"PRAGMA table_info({name})").fetchall())[1]
        old = db.execute(f"SELECT {column} FROM {name}").fetchone()[0]
        new = raw(old, rng) if isinstance(old, bytes) else rng.choice([text(rng), None, b"\xff", 1, 10**9])
        with suppress(sqlite3.Error):
            if rng.random() < 0.1:
                db.execute(f"DROP TABLE {name}")
            db.execute(f"UPDATE {name} SET {column} = ?", [new])
        return db.serialize()


def chip(data, rng):
    with Image.open(io.BytesIO(data)) as picture:
        notes = PngImagePlugin.PngInfo()
        for key, record in picture.text.items():
            notes.add_text(key, json_document(record.encode(), rng).decode(), zip=True)
        picture.save(written := io.BytesIO(), "PNG", pnginfo=notes, compress_level=0)
    return written.getvalue()


def lines(data, rng):
    parts = data.decode().splitlines()
    parts[rng.randrange(len(parts))] = text(rng)
    return "\n".join(parts).encode()


def words(data, rng):
    parts = re.split(r"([\s:,]+)", data.decode())
    parts[rng.randrange(len(parts))] = rng.choice([text(rng), text(rng), "[", "&a [*a]", "{a: [1]}", "- 1"])
    return "".join(parts).encode()
