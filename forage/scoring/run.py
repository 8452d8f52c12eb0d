"""`forage.compare`: read both sides, pair them, count, and draw."""

import datetime as dt
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from forage.errors import LabelError
from forage.imagery import Bands, PictureLike
from forage.machine import thread_count
from forage.mapping.workers import SMALL_PX, Runner, run_here, run_on, thread_pool
from forage.outputs import safe_name
from forage.progress import Advance, progress
from forage.scoring.agreement import Agreement
from forage.scoring.comparison import Comparison
from forage.scoring.folder import RECORD_SUFFIX, Claim
from forage.scoring.inputs import Inputs, read_inputs
from forage.scoring.overlays import Overlays
from forage.scoring.sides import Drawn, Pair
from forage.scoring.tally import Tally, count
from forage.sheets import write_sheet

Answer = TypeVar("Answer")
Work = Callable[[int, Runner[Any], int, Advance], Answer]
"""Is given a pair's index, a runner for its blocks, the threads that it may use, and its progress."""


def compare(
    maps: Any,
    labels: Any = None,
    output: str | os.PathLike[str] | None = "comparison",
    *,
    image: PictureLike | None = None,
    unlabelled: str | None = None,
    class_field: str | None = None,
    extent: Any = None,
    species: Any = None,
    site: str | None = None,
    date: str | dt.date | None = None,
    other_flight: bool = False,
    bands: Bands = None,
    gsd_cm: float | None = None,
    full_scale: float | None = None,
    overlays: bool = True,
    overwrite: bool = False,
    threads: int | None = None,
) -> Comparison | Agreement:
    """Score maps against labels pixel by pixel, or measure how well two sets of labels agree.

    Parameters
    ----------
    maps
        A species map (a path, an open dataset or a `SpeciesMap`), a folder or a list of them. Or the first
        labeller's labels. Or, alone, a sheet of flights whose maps are in ``./maps``.
    labels
        Anything that `read_labels` takes. Each labelled picture is paired with the map of that picture, and
        chips with the map of their mosaic. An array holds the map's own codes.
    output
        The folder for tables and overlays, or None to write nothing.
    image
        The picture that the labels were drawn on, where they or the map don't lead to it.
    unlabelled, class_field, extent, species, site, date, bands, gsd_cm, full_scale
        As for `read_labels`. The species table applies to the map's names too, and the date is by default
        the maps' own.
    other_flight
        Use labels of another date, site or picture, as long as they lie on the same grid.
    overlays
        Whether to draw overlays, which takes longer than scoring.
    overwrite
        Replace other inputs' results of the same names, rather than writing to a subfolder.
    threads
        Default: the CPUs given to this job.

    Returns
    -------
    Comparison or Agreement
        The second for two sets of labels.

    Raises
    ------
    LabelError
        If the labels belong to none of the maps, or to another flight, or no labelled pixel has data.
    """
    threads = thread_count(threads)
    options = {"image": image, "unlabelled": unlabelled, "class_field": class_field, "extent": extent}
    options |= {"site": site, "date": date, "bands": bands, "gsd_cm": gsd_cm, "full_scale": full_scale}
    inputs = read_inputs(maps, labels, species, other_flight, options)
    report = _score(inputs, threads, surveyed=extent is not None)
    return report if output is None else _save(report, inputs, threads, Path(output), overlays, overwrite)


def _over(pairs: Sequence[Pair], description: str, threads: int, work: Work[Answer]) -> list[Answer]:
    """Work on several small pairs at once, or else on several blocks of one."""
    with (
        progress(description, sum(pair.block_pixels for pair in pairs)) as advance,
        thread_pool(threads) as pool,
    ):
        if len(pairs) > 1 and all(pair.block_pixels <= SMALL_PX for pair in pairs):
            return list(pool.map(lambda index: work(index, run_here, 1, advance), range(len(pairs))))
        shared = partial(run_on, pool, lambda: threads)
        return [work(index, shared, threads, advance) for index in range(len(pairs))]


def _score(inputs: Inputs, threads: int, surveyed: bool) -> Comparison | Agreement:
    def tally(pairs: Sequence[Pair], description: str) -> list[Tally]:
        def work(index: int, run: Runner, _: int, advance: Advance) -> Tally:
            return count(pairs[index], inputs.vocabulary, run, advance)

        return _over(pairs, description, threads, work)

    tallies = tuple(tally(inputs.pairs, "Scoring"))
    if all(each.is_empty for each in tallies):
        raise LabelError(
            f"{inputs.sides[1]} labels no pixel for which {inputs.sides[0]} has data. "
            "Check that both are of the same part of the picture."
        )
    common = inputs.sides, tallies, inputs.rules, inputs.unpaired, ()
    swapped = [
        replace(pair, judged=pair.truth, truth=pair.judged)
        for pair in inputs.pairs
        if isinstance(pair.judged, Drawn)
    ]
    if not swapped:
        return Comparison(*common, inputs.unknown_labels(tallies), surveyed)
    first_plants = (plant for each in tally(swapped, "Scoring the other way") for plant in each.plants)
    return Agreement(*common, tuple(first_plants))


def _save(
    report: Comparison | Agreement,
    inputs: Inputs,
    threads: int,
    output: Path,
    overlays: bool,
    overwrite: bool,
) -> Comparison | Agreement:
    first, second = (safe_name(Path(side).absolute().stem.removesuffix(".species")) for side in report.sides)
    name = inputs.pairs[0].name if len(inputs.pairs) == 1 else second
    sheets = {f"{name}.{kind}.csv": table for kind, table in report.sheets().items() if table.rows}
    pairs = inputs.pairs if overlays else []
    drawings = [
        Overlays(pair, tally, report.wording) for pair, tally in zip(pairs, report.tallies, strict=False)
    ]
    picture = f"{name}.confusion.png"
    names = [*sheets, picture, *(file for each in drawings for file in each.files), name + RECORD_SUFFIX]

    claim = Claim(names, report.tallies)
    folder = claim.choose_folder(output, f"{first}-vs-{second}", overwrite)
    report = replace(report, files=tuple(folder / name for name in names))
    with claim.writing(folder, report.to_dict()) as paths:
        for file, table in sheets.items():
            write_sheet(paths[file], table.columns, table.rows)
        paths[picture].write_bytes(report.confusion_png())
        if drawings:
            _over(
                pairs, "Drawing overlays", threads, lambda index, *means: drawings[index].write(paths, *means)
            )
    return report
