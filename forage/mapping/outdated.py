"""What a new map leaves behind: results made from the old one, and the map of a picture since renamed.

Nothing is deleted. Files beside the map are moved to a subfolder, and folders of results get a note.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from forage.errors import ImageError
from forage.mapping.map_files import MapFiles
from forage.mapping.species_map import SpeciesMap, open_map, species_files_under
from forage.outputs import OUTDATED_FOLDER, RECORD_NAMES, inputs_of, outdated_note
from forage.raster.picture import Picture

log = logging.getLogger(__name__)


class EarlierMaps:
    """The maps that were in an output folder before this run."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def orphans_of(self, picture: Picture, files: MapFiles) -> list[SpeciesMap]:
        """Maps other than `files` that were made of this picture, under a name that it no longer has."""
        orphans = []
        for path in self._by_fingerprint.get(picture.fingerprint, []):
            with suppress(ImageError):  # Another job has set it aside.
                found = open_map(path) if path != files.species else None
                if found and found.source and found.picture.is_same_picture(picture) and not found.photo():
                    orphans.append(found)
        return orphans

    def retire_orphan(self, orphan: SpeciesMap, successor: MapFiles) -> None:
        files = orphan.files
        paths = [*files.listed_in(files.read_summary()), *files.derived()]
        _set_aside(
            files, paths, f"their picture was renamed or moved, and its map is now {successor.species}"
        )

    def retire(self, files: MapFiles, earlier: SpeciesMap | None, new_summary: Mapping[str, Any]) -> bool:
        """Before a map is replaced, save any edits to it, and clear away what won't hold for the new one.

        Returns whether the two differ.
        """
        recorded = files.read_summary()
        try:
            present = _figures({**recorded, "classes": earlier.areas} if earlier else recorded)
        except ImageError:
            present = []
        if recorded and present != _figures(recorded):
            _set_aside(files, [files.species, files.blooms], "they were edited after they were made")
        if differs := present != _figures(new_summary):
            _set_aside(files, files.derived(), "they were made from the earlier map")
        return differs

    def mark_outdated_results(self, retired: set[Path]) -> None:
        """Leave a note in each summary and comparison of a retired map, here or beside the maps' folder."""
        places = {Path.cwd(), self._folder.resolve(), self._folder.resolve().parent} if retired else ()
        patterns = [f"{folders}/{name}" for folders in ("*", "comparison/*") for name in RECORD_NAMES]
        for record in sorted(
            {path for place in places for pattern in patterns for path in place.glob(pattern)}
        ):
            with suppress(OSError):  # It may be someone else's folder.
                if used := retired & inputs_of(record):
                    message = (
                        f"{record.parent} is out of date, since {min(used).name} was replaced. Make it again."
                    )
                    log.warning("%s", message)
                    outdated_note(record).write_text(message + "\n", encoding="utf-8", errors="replace")

    @cached_property
    def _by_fingerprint(self) -> dict[str, list[Path]]:
        paths = defaultdict(list)
        for path in species_files_under(self._folder):
            paths[MapFiles.beside(path).read_summary().get("input", {}).get("fingerprint")].append(path)
        return paths


def _figures(summary: Mapping[str, Any]) -> list[Any]:
    """What must be the same in two maps of a picture for results of one to hold for the other."""
    classes = {
        name: (area["area_m2"], area["pixels"], area.get("count"))
        for name, area in summary.get("classes", {}).items()
    }
    return [classes, summary.get("site"), summary.get("date"), summary.get("model", {}).get("sha256")]


def _set_aside(files: MapFiles, paths: Iterable[Path], reason: str) -> None:
    """Move those of a map's `paths` that exist into a new folder, where no command looks for maps."""
    paths = [path for path in paths if path.exists()]
    if not paths:
        return
    folders = (files.folder / OUTDATED_FOLDER / f"{files.name}-{number}" for number in count(1))
    folder = next(folder for folder in folders if not folder.exists())
    folder.mkdir(parents=True, exist_ok=True)
    log.warning("Moving %s to %s: %s.", ", ".join(path.name for path in paths), folder, reason)
    for path in paths:
        try:
            path.rename(folder / path.name)
        except FileNotFoundError:
            pass  # Another job has moved it.
        except PermissionError:
            log.warning("%s can't be moved, perhaps as another program has it open. It is out of date.", path)
