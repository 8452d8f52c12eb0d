import datetime as dt
import re
import subprocess
import sys
from contextlib import suppress
from zipfile import ZipFile

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rasterio import CRS

from forage.errors import SheetError, UsageError
from forage.tables.parse import parse_date
from forage.tables.schemas import (
    PLACE_COLUMNS,
    Flight,
    is_flight_sheet,
    read_flights,
    read_places,
    read_species,
)
from forage.tables.sheet import read_sheet, write_sheet

COLUMNS = {"species": ("taxon",), "area m2": (), "date": ()}
CLEAN = "species,area m2,date\nBärenklau,1.5,2024-06-03\nSalvia,1200,2024-06-25\n"
EXPECTED = ["Bärenklau", "Salvia"], [1.5, 1200], [dt.date(2024, 6, 3), dt.date(2024, 6, 25)]


def contents(source):
    sheet = read_sheet(source, COLUMNS, required=["species"])
    return sheet.texts("species"), sheet.numbers("area m2"), sheet.dates("date")


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "sheet.csv").write_bytes(text.encode(encoding))
        return tmp_path / "sheet.csv"

    return save


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_encodings(saved, encoding):
    assert contents(saved(CLEAN, encoding)) == EXPECTED


@pytest.mark.parametrize(
    ("code_page", "name"),
    [
        ("cp1252", "Bärenklau"),
        ("cp1252", "Queen Anne\u2019s lace at 20°C"),
        ("cp1250", "łubin żółty"),
        ("cp1251", "Борщевик"),
        ("cp932", "ヒマワリ"),
    ],
)
def test_excels_plain_csv_is_read_in_any_code_page(saved, code_page, name):
    assert contents(saved(CLEAN.replace("Bärenklau", name), code_page)) == ([name, "Salvia"], *EXPECTED[1:])


def test_na_is_missing_in_text_too(saved):
    assert contents(saved("species,area m2\nNA,1\nn/a,2"))[0] == ["", ""]


HABITS = {
    "semicolons and decimal commas": "species;area "
    "m2;date\nBärenklau;1,5;03.06.2024\nSalvia;1.200;25.06.2024",
    "thousands": 'species,area m2,date\nBärenklau,1.5,6/3/24\nSalvia,"1,200",6/25/24',
    "tabs": CLEAN.replace(",", "\t"),
    "old line ends": CLEAN.replace("\n", "\r"),
    "title rows": 'Survey; June, 2024\nDate,3 June\n"Species"\n\n' + CLEAN,
    "separator hint": "sep=;\r\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("\n", "\n,,\n\n  \n"),
    "other headings": CLEAN.replace("species,area m2,date", " TAXON ,Area (m²),Date:"),
    "spaces and quotes": CLEAN.replace("Salvia,", '"Salvia\u00a0", '),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "units and totals": CLEAN.replace("date\n", "date\n,-,-\n") + "Total,1201.5,\n# checked",
    "repeated header": CLEAN.replace("Salvia", "species,area m2,date\nSalvia"),
    "times and names": "species,area m2,date\nBärenklau,1.5E0,3-Jun-24\nSalvia,1 "
    "200,2024-06-25T10:30:00+02:00",
    "a comma after every row": "species,area m2,date\nBärenklau,1.5,2024-06-03,\nSalvia,1200,2024-06-25,",
    "notes that start like comments": "note,species,area m2,date\n# of stems 8,Bärenklau,1.5,2024-06-03\n"
    "# checked, twice\ntotal,Salvia,1200,2024-06-25\nTotal,,1201.5,",
    "R's row names": '"species"\t"area m2"\t"date"\n"1"\t"Bärenklau"\t1.5\t2024-06-03\n'
    '"7"\t"Salvia"\t1200\t2024-06-25',
    "R's row names and no notes": '"species","area m2","date","note"\r\n"1","Bärenklau",1.5,2024-06-03,\r\n'
    '"2","Salvia",1200,2024-06-25,\r\n',
    "R's row names and empty notes": '"species","area m2","date","note"\n'
    '"1","Bärenklau","1.5","2024-06-03",""\n"2","Salvia","1200","2024-06-25",""',
    "a note of two lines": CLEAN.replace("date", "date,note").replace("-03", '-03,"tall,\nwhite"'),
}


@pytest.mark.parametrize("habit", HABITS)
def test_habits_of_people_and_spreadsheets(saved, habit):
    assert contents(saved(HABITS[habit])) == EXPECTED


def test_workbooks_and_dataframes(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    table = book.create_sheet("Data")
    for row in (["Survey"], [], list(COLUMNS), *zip(*EXPECTED, strict=True), [None, 1.234, None, "note"]):
        table.append(row)
    table.merge_cells("A5:A6")
    book.save(tmp_path / "sheet.xlsx")
    assert contents(tmp_path / "sheet.xlsx") == (
        ["Bärenklau", "Salvia", "Salvia"],
        [1.5, 1200, 1.234],
        [*EXPECTED[2], None],
    )
    assert contents(pd.DataFrame(dict(zip(COLUMNS, EXPECTED, strict=True)))) == EXPECTED
    book.copy_worksheet(table)
    book.save(tmp_path / "sheet.xlsx")
    with pytest.raises(SheetError, match="several worksheets"):
        contents(tmp_path / "sheet.xlsx")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('species,area m2\na,"1,234"', "row 2: '1,234' under 'area m2' could be thousands or decimals"),
        ("species;area m2\na;1.234", "could be thousands or decimals"),
        ("species,area m2\na,1,5", "row 2 has 3 cells under 2 headings"),
        ("species\tarea m2\na\t1.234", "could be thousands or decimals"),
        ("species;area m2\na;1,250\nb;0.5", "could be thousands or decimals"),
        ("species,area m2,note\na,1,250,\nb,80,", "row 2 has 4 cells under 3 headings"),
        ("species,area m2,note\na,1,5,", "row 2 has 4 cells under 3 headings"),
        ("species,note,date\na,tall, white,\nb,,", "row 2 has 4 cells under 3 headings"),
        ("species\tarea m2\tnote\n1\ta\t5\t\n2\tb\t6\t", "may be a row name"),
        ('"species","area m2","note"\n"p1","a",5,\n"p2","b",6,', "may be a row name"),
        ('"id","species"\n"1","a",\n"2","b",', "may be a row name"),
        ("id,species,area m2\n1,a,1,5\n2,b,2,5", "one heading too few"),
        ("species,area m2\n#REF!,1", "row 2: the formula under 'species' has no value"),
        ("species,date\na,24/06/03", "could be day/month/year or year/month/day"),
        ("species,date\na,24.06.03", "could be day/month/year or year/month/day"),
        ("species,date\na,03/04/2024\nb,25.06.2024", "could be day/month or month/day"),
        ("species,date\na,mar. 4 kesäkuuta 2024", "not a date"),
        ("species,date\na,24-Jun-03", "not a date"),
        ("species,date\na,4 jui 2024", "not a date"),
        ("species,area m2\n\na,12 ha", "row 3: '12 ha'.*not a number"),
        ("species,area m2\na,inf", "not a number"),
        ("species,date\na,03/04/2024", "could be day/month or month/day"),
        ("species,date\na,2024-02-30", "not a date"),
        ("species,date\na,24-06-03", "could be day/month/year or year/month/day"),
        ("species,date\na,25-06-24", "Write 2024-06-25 or 2025-06-24"),
        ("species,date\na,13-06-03\nb,24-06-10", "could be day/month/year or year/month/day"),
        ("species,date\na,June 2024", "not a date"),
        ("species,Species\na,b", "two columns"),
        ('species,date\n"a,2024-01-01\nb,2024-01-02', "row 2: a quotation mark is never closed"),
        ("name,date\na,2024-01-01", "no column 'species'; its header reads 'name, date'"),
        ("", "is empty"),
    ],
)
def test_what_is_ambiguous_or_broken_is_refused(saved, text, message):
    with pytest.raises(SheetError, match=message):
        contents(saved(text))


@given(
    st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=5), st.sampled_from([",.", ".,", " ,", "'."])
)
def test_numbers_in_any_locale(cents, marks):
    typed = [f"{value / 100:,.2f}".translate(str.maketrans(",.", marks)) for value in cents]
    assert read_sheet(pd.DataFrame({"area m2": typed}), COLUMNS).numbers("area m2") == [
        value / 100 for value in cents
    ]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("mar. 4 juin 2024", "2024-06-04"),
        ("Tuesday, June 4th, 2024", "2024-06-04"),
        ("4. März 2024", "2024-03-04"),
        ("4 de agosto de 2024", "2024-08-04"),
        ("1er août 2024", "2024-08-01"),
        ("4-okt-24", "2024-10-04"),
        ("2024年6月4日", "2024-06-04"),
        ("04.06.24", "2024-06-04"),
        ("6/25/98", "1998-06-25"),
        ("6-25-24", "2024-06-25"),
        ("24-06-24", "2024-06-24"),
    ],
)
def test_dates_that_can_be_only_one_day(typed, meant):
    assert parse_date(typed) == meant


@pytest.mark.parametrize("separator", "/-.")
def test_a_season_of_short_dates_shows_where_the_year_is(saved, separator):
    dates = contents(saved("species,date\na,14/05/24\nb,28/06/24".replace("/", separator)))[2]
    assert dates == [dt.date(2024, 5, 14), dt.date(2024, 6, 28)]


@pytest.mark.parametrize(
    ("delimiter", "rows"), [("\t", "1.250\t0,12"), ("|", "1,250|0.12"), (";", "1.250;0,1")]
)
def test_another_column_shows_the_decimal_mark(saved, delimiter, rows):
    assert read_sheet(saved(f"a{delimiter}b\n{rows}"), {"a": (), "b": ()}).numbers("a") == [1250]


@given(
    st.sampled_from(",;\t"),
    st.lists(
        st.sampled_from(["1.250", "1,250", "0.5", "0,5", "80", "1.234,5", "1,234.5"]), min_size=2, max_size=4
    ),
)
def test_a_new_row_never_changes_an_old_ones_number(tmp_path_factory, delimiter, cells):
    path = tmp_path_factory.getbasetemp() / "rows.csv"
    first_values = set()
    for count in range(1, len(cells) + 1):
        path.write_text(
            f"species{delimiter}area m2\n" + "".join(f'a{delimiter}"{cell}"\n' for cell in cells[:count])
        )
        with suppress(SheetError):
            first_values.add(contents(path)[1][0])
    assert len(first_values) <= 1


def test_a_formula_without_a_stored_value_is_not_empty(tmp_path):
    book = openpyxl.Workbook()
    for row in (["species", "area m2", "note"], ["a", 2, "=B2"], ["b", "=B2*2"]):
        book.active.append(row)
    book.save(tmp_path / "sheet.xlsx")
    sheet = read_sheet(tmp_path / "sheet.xlsx", COLUMNS)
    assert sheet.texts("species") == ["a", "b"]
    with pytest.raises(SheetError, match="row 3: the formula under 'area m2' has no value"):
        sheet.numbers("area m2")

    def stored(cell):
        with ZipFile(tmp_path / "sheet.xlsx") as old, ZipFile(tmp_path / "stored.xlsx", "w") as new:
            for name in old.namelist():
                new.writestr(name, re.sub(rb'<c r="B3">.*?</c>', cell, old.read(name)))
        return read_sheet(tmp_path / "stored.xlsx", COLUMNS).numbers("area m2")

    assert stored(b'<c r="B3"><f>B2*2</f><v>4</v></c>') == [2, 4]
    assert stored(b'<c r="B3" t="str"><f>""</f><v></v></c>') == [2, None]
    with pytest.raises(SheetError, match="has no value"):
        stored(b'<c r="B3"><f>B2*2</f><v>0</v></c>')  # as XlsxWriter leaves it


def test_sites_whose_names_differ_stay_apart(saved):
    sites = ["Plot 1-12", "Plot 11-2", "plot 1_12", "N", "N-"]
    flights = read_flights(
        saved("mosaic,site\n" + "".join(f"{n}.tif,{site}\n" for n, site in enumerate(sites)))
    )
    assert [flight.site for flight in flights] == ["Plot 1-12", "Plot 11-2", "Plot 1-12", "N", "N-"]


@pytest.mark.parametrize(
    ("text", "epsg"),
    [
        ("lon,lat\n1,2", 4326),
        ("lon,lat,epsg\n1,2,4277", 4277),
        ("lon,lat,Geodetic datum\n1,2,NAD27", 4267),
        ("lon,lat,datum\n1,2,WGS84", 4326),
        ("lon,lat,easting,northing,epsg\n1,2,3,4,27700", 4326),
        ("Surveyed in EPSG:27700\neasting,northing\n1,2", 27700),
        ("x,y,epsg\n1,2,32 611", 32611),
        ("x,y\n# crs: epsg 2056\n1,2", 2056),
        ("Easting (EPSG:25832),Northing (EPSG:25832)\n1,2", 25832),
        ("x,y,Coordinate system\n1,2,WGS 84 / UTM zone 11N", 32611),
        ("easting,northing,projection\n1,2,British National Grid", 27700),
        ("easting,northing,UTM zone\n1,2,34H", 32734),
        ("easting,northing,UTM zone,datum\n1,2,11 north,NAD27", 26711),
        ("easting,northing,UTM zone\n434000,3774000,11S", 32611),
        ("easting,northing,UTM zone\n434000,6200000,34S", 32734),
        ("easting,northing,Zone,datum\n1,2,11N,NAD27", 26711),
        ("easting,northing,Zone\n434000,3774000,11S", 32611),
        ("easting,northing,Zone\n1,2,1N\n3,4,2N", None),
        ("easting,northing,Zone\n1,2,Meadow", None),
        ("easting,northing,Zone,epsg\n1,2,3C,27700", 27700),
        ("x,y,Zone\n1,2,3C", None),
        ("easting,northing,Datum\n1,2,03.06.2024", None),
        ("easting,northing,datum\n1,2,WGS 1984", None),
        ("lon,lat,Horizontal Datum\n1,2,4267", 4267),
        ("lon,lat,Spatial Reference\n1,2,GCS_WGS_1984", 4326),
        ("lon;lat;Datum\n1;2;Mo, 03.06.2024", 4326),
        ("Datum: NAD27\nlon,lat\n1,2", 4267),
        ("Datum: Juni 2024\nlon,lat\n1,2", 4326),
        ("Coordinate system,NAD27 / UTM zone 11N\nx,y\n1,2", 26711),
        ("x,y\n# CRS = WGS84 UTM 11N\n1,2", 32611),
        ("x,y,crs\n1,2,NAD_1983_UTM_Zone_11N", 26911),
        ("x,y,WKID\n1,2,urn:ogc:def:crs:EPSG:6.3:26711", 26711),
        pytest.param(f"x;y;crs\n1;2;{CRS.from_epsg(26711).to_wkt()}", 26711, id="WKT"),
    ],
)
def test_a_crs_that_a_sheet_states_is_heeded(saved, text, epsg):
    assert read_places(read_sheet(saved(text), PLACE_COLUMNS)).crs == (epsg and f"EPSG:{epsg}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y,crs\n1,2,foo", "not an EPSG code"),
        ("Datum: NAD27 CONUS\nlon,lat\n1,2", "'NAD27 CONUS' in its title"),
        ("x,y\n1,2\nditto,3", "row 3: 'x' has a ditto mark"),
        ("EPSG:32611\nx,y,crs\n1,2,32612", "mixes EPSG:32611 and EPSG:32612"),
        ("easting,northing,utm zone\n1,4000000,19S", "hemisphere"),
        ("easting,northing,datum\n1,2,NAD27", "no projection"),
    ],
)
def test_an_unclear_crs_is_refused(saved, text, message):
    with pytest.raises(SheetError, match=message):
        read_places(read_sheet(saved(text), PLACE_COLUMNS))


def test_written_text_is_no_formula_and_reads_back(tmp_path):
    species = ["=1+1", "@a", "-b", "+c", 'Bä,"r"']
    write_sheet(
        tmp_path / "out.csv",
        ["species", "area m2"],
        zip(species, [-1.5, None, float("nan"), 2, 0.125], strict=True),
    )
    assert (tmp_path / "out.csv").read_text("utf-8").splitlines()[1:3] == ["'=1+1,-1.5", "'@a,"]
    assert (tmp_path / "out.csv").read_bytes().startswith(b"\xef\xbb\xbfspecies,")
    assert contents(tmp_path / "out.csv")[:2] == (species, [-1.5, None, None, 2, 0.125])


def test_flights(saved, tmp_path):
    file = saved(
        "Orthomosaic,Site,Flight date,Labels,Model\n"
        'may\\o.tif,Hill,14/5/2024,"a.gpkg|layername=may| chips",m.forage\nj.tif,HILL ,1/6/2024,NA,'
    )
    assert is_flight_sheet(file)
    assert read_flights(file) == [
        Flight(
            tmp_path / "may/o.tif",
            "Hill",
            "2024-05-14",
            (tmp_path / "a.gpkg|layername=may", tmp_path / "chips"),
            tmp_path / "m.forage",
        ),
        Flight(tmp_path / "j.tif", "Hill", "2024-06-01"),
    ]
    assert not is_flight_sheet(saved("mosaic,species,x,y\na.tif,sage,1,2"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mosaic,site\na.tif,Hill\nb.tif,", "row 3: 'site' is empty"),
        ("mosaic,site\na.tif,Hill\n./a.tif,Hill", "listed twice"),
        ("mosaic,site\n", "no flights"),
    ],
)
def test_unclear_flights(saved, text, message):
    with pytest.raises(SheetError, match=message):
        read_flights(saved(text))


def test_a_path_may_start_from_the_home_folder(saved, tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    (flight,) = read_flights(saved("mosaic,labels\n~/may/o.tif,~\\chips; ~old"))
    assert flight.mosaic == tmp_path / "home/may/o.tif"
    assert flight.labels == (tmp_path / "home/chips", tmp_path / "~old")


def test_the_date_option():
    assert parse_date(dt.datetime(2024, 6, 3, 10)) == parse_date("20240603") == "2024-06-03"
    with pytest.raises(UsageError, match="day/month"):
        parse_date("3/6/2024")


def test_species_table(saved):
    table = read_species(saved('code,species,color\nA,Aster,violet\nB,Borago,"1, 2, 3"\nb2,borago,\nNOFL,0,'))
    assert [table.resolve(name) for name in ("a", "B2", "nofl", " new  one")] == [
        "Aster",
        "Borago",
        "ground",
        "new one",
    ]
    assert table.colours == {"Aster": (238, 130, 238), "Borago": (1, 2, 3)}
    with pytest.raises(SheetError, match="row 3: 'a' already stands for Aster"):
        read_species(saved("code,species\nA,Aster\na,Allium"))
    with pytest.raises(SheetError, match="not a colour"):
        read_species(saved("species,colour\nAster,300 0 0"))


def test_importing_sheets_loads_no_heavy_library():
    check = "import sys, forage.tables.sheet; assert not {'numpy', 'openpyxl'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


@pytest.mark.parametrize("date", ["2024_06_03", "Mo, 03.06.2024"])
def test_a_flight_is_its_file_whatever_else_names_it_and_however_its_accents_are_stored(saved, date):
    sheet = saved(f"mosaic name;file;date\nJune;pr\u00e9s.tif;{date}")
    sheet.with_name("pre\u0301s.tif").touch()
    (flight,) = read_flights(sheet)
    assert flight.mosaic.is_file() and flight.date == "2024-06-03"


def test_excels_subtotals_and_a_comment_without_a_space_are_no_data(tmp_path):
    lines = ["species,area m2", "Salvia,1", "Salvia,2", "Salvia Total,3", "#counted again,", "Lotus total,4"]
    (tmp_path / "a.csv").write_text("\n".join([*lines, "Grand Total,7"]))
    assert read_sheet(tmp_path / "a.csv", COLUMNS).texts("species") == ["Salvia", "Salvia", "Lotus total"]
