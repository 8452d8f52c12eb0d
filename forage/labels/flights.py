"""A flight sheet as a source of labels."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from forage.errors import LabelError
from forage.imagery import Picture
from forage.labels.labels import Labels
from forage.labels.recognising import read_source
from forage.labels.sources import Kind, Options, Source
from forage.sheets import Flight, read_flights

log = logging.getLogger(__name__)


def read_flight_labels(table: Any, options: Options) -> list[Source]:
    """One source for each file or folder in the labels column, however many flights it serves."""
    sheet = "The DataFrame" if hasattr(table, "columns") else table
    flights = [flight for flight in read_flights(table) if flight.labels]
    if not flights:
        raise LabelError(
            f"{sheet} lists no labels. Add a column 'labels' with each labelled flight's file or folder."
        )
    first_use: dict[Path, Flight] = {}
    sources: dict[Path, Source] = {}
    same_for_all: dict[Path, Source] = {}
    for flight in flights:
        mosaic = options.pairing.open(flight.mosaic)
        pairing = replace(options.pairing, image=mosaic, folder=None, grids={}, sole=False)
        for path in flight.labels:
            told = replace(options, pairing=pairing, date=flight.date or options.date)
            source = same_for_all.get(path) or read_source(path, told)
            if source.kind is Kind.CROPS or (
                source.kind is Kind.DRAWN and all(labels.chip for labels in source.pictures)
            ):
                same_for_all[path] = source
            own = [
                labels for labels in source.pictures if source.kind is Kind.CROPS or _is_on(labels, mosaic)
            ]
            if source.pictures and not own:
                other = source.pictures[0]
                raise LabelError(
                    f"{sheet} gives {path} to {flight.mosaic}, but it was drawn on "
                    f"{other.chip.mosaic if other.chip else other.picture or other.name}. "
                    "Labels hold for one flight only: correct that row."
                )
            earlier = first_use.setdefault(path.resolve(), flight)
            if source.kind in (Kind.GIS, Kind.CROPS) and earlier.date != flight.date:
                dates = f"{earlier.date} and {flight.date}"
                log.warning("%s uses %s on both %s. Check that the same plants bloomed.", sheet, path, dates)
            whole = sources.setdefault(path.resolve(), replace(source, pictures=[]))
            whole.pictures += [_of_flight(labels, flight) for labels in own]
    return list(sources.values())


def _of_flight(labels: Labels, flight: Flight) -> Labels:
    site, date = flight.site or labels.site, flight.date or labels.date
    return replace(labels, site=site, date=date, group=flight.group)


def _is_on(labels: Labels, mosaic: Picture) -> bool:
    if labels.chip and labels.chip.fingerprint == mosaic.fingerprint:
        return True
    return labels.picture is not None and labels.picture.fingerprint == mosaic.fingerprint
