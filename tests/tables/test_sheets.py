import datetime as dt
import subprocess
import sys

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from forage.errors import SheetError, UsageError
from forage.tables.parse import parse_date
from forage.tables.schemas import Flight, is_flight_sheet, read_flights, read_species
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


@pytest.mark.parametrize("code_page", ["cp1252", "cp1250", "mac-roman", "cp850"])
def test_a_code_page_is_read_only_where_it_makes_no_difference(saved, code_page):
    assert contents(saved(CLEAN.replace("ä", "ae"), code_page))[1:] == EXPECTED[1:]
    with pytest.raises(SheetError, match=r"line 2 .*encoding.*'CSV UTF-8'"):
        contents(saved(CLEAN, code_page))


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
        ("species,area m2\n\na,12 ha", "row 3: '12 ha'.*not a number"),
        ("species,area m2\na,inf", "not a number"),
        ("species,date\na,03/04/2024", "could be day/month or month/day"),
        ("species,date\na,2024-02-30", "not a date"),
        ("species,date\na,24-06-03", "not a date"),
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


def test_written_text_is_no_formula_and_reads_back(tmp_path):
    species = ["=1+1", "@a", "-b", "+c", 'Bä,"r"']
    write_sheet(
        tmp_path / "out.csv",
        ["species", "area m2"],
        zip(species, [-1.5, None, float("nan"), 2, 0.125], strict=True),
    )
    assert (tmp_path / "out.csv").read_text("utf-8").splitlines()[1:3] == ["'=1+1,-1.5", "'@a,"]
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
