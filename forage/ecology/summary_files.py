"""A summary's folder."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

import forage
from forage.ecology.sources import identity_of
from forage.ecology.summary import Summary
from forage.ecology.summary_figures import figures_of
from forage.ecology.tables import write_table
from forage.errors import OutputError
from forage.imagery import write_raster
from forage.outputs import read_record, refuse_existing, replacing_all

_RECORD = "summary.json"


def files_to_replace(folder: Path, inputs: Sequence[str], overwrite: bool) -> list[Path]:
    """The files of an earlier summary here. Unasked, it gives way only to one with all of its inputs."""
    record = folder / _RECORD
    earlier = read_record(record)
    if not {"inputs", "files"} <= earlier.keys():
        return []
    dropped = set(earlier["inputs"]) - set(inputs)
    if dropped and not overwrite:
        raise OutputError(
            f"{folder} holds a summary of other inputs ({min(dropped)}). Choose another folder with -o, or "
            "pass --overwrite."
        )
    return [folder / Path(name).name for name in earlier["files"]] + [record]


def write_summary(
    summary: Summary, folder: Path, inputs: Sequence[str], replaced: Sequence[Path], overwrite: bool
) -> None:
    """Write every table, raster and figure, and remove what is left of the summary that they replace."""
    writers: dict[str, Callable[[Path], object]] = {}
    for name, table in summary.tables.items():
        writers[f"{name}.csv"] = partial(write_table, frame=table)
    for stem, raster in zip(summary.raster_stems, summary.rasters, strict=True):
        writers[f"{stem}.tif"] = partial(
            write_raster,
            values=raster.percent,
            grid=raster.grid,
            nodata=np.nan,
            band_names=list(summary.colours),
        )
    for name, png in figures_of(summary):
        writers[f"{name}.png"] = partial(Path.write_bytes, data=png)
    record = {"inputs": inputs, **summary.settings, "files": list(writers), "version": forage.__version__}
    writers[_RECORD] = partial(Path.write_text, data=json.dumps(record, indent=2))

    paths = [folder / name for name in writers]
    # Users keep their own hives.csv and traits.csv, perhaps in this very folder, or reuse a summary's.
    for path in (*paths, *replaced):
        if identity_of(path) in inputs:
            raise OutputError(f"{path} is an input, and would be replaced. Choose another folder with -o.")
    for path in set(paths) - set(replaced):
        refuse_existing(path, overwrite)
    with replacing_all(paths) as temporaries:
        for write, temporary in zip(writers.values(), temporaries, strict=True):
            write(temporary)
    for path in set(replaced) - set(paths):
        path.unlink(missing_ok=True)
