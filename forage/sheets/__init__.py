"""Users' tables and vector files, read as people really save them. Cheap to import."""

from forage.sheets.cells import SHEET_SUFFIXES
from forage.sheets.files import local_path, read_json, read_text, read_xml
from forage.sheets.flights import Flight, is_flight_sheet, read_flights
from forage.sheets.places import PLACE_COLUMNS, Places, read_places
from forage.sheets.sheet import Sheet, read_sheet
from forage.sheets.species import SpeciesTable, read_species
from forage.sheets.values import parse_date
from forage.sheets.vectors import VECTOR_SUFFIXES, read_vectors
from forage.sheets.writing import write_sheet

__all__ = [
    "PLACE_COLUMNS",
    "SHEET_SUFFIXES",
    "VECTOR_SUFFIXES",
    "Flight",
    "Places",
    "Sheet",
    "SpeciesTable",
    "is_flight_sheet",
    "local_path",
    "parse_date",
    "read_flights",
    "read_json",
    "read_places",
    "read_sheet",
    "read_species",
    "read_text",
    "read_vectors",
    "read_xml",
    "write_sheet",
]
