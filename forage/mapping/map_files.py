"""The files that make up one map."""

import glob
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from forage.outputs import needed, read_record

SPECIES_SUFFIX = ".species.tif"
_USUAL_LAYERS = ("probability", "unfamiliarity")
"""Those that every model has, and that a summary without a list of layers stands for."""
_DERIVED_SUFFIXES = (".patches.gpkg", ".patches.png", ".view.html", ".sample")


def is_output(path: Path) -> bool:
    """Whether a picture is one that forage wrote beside a map, and so no input."""
    files = MapFiles(path.parent, Path(path.stem).stem)
    return path.name.endswith(_DERIVED_SUFFIXES) or path in files.listed_in(files.read_summary())


@dataclass(frozen=True)
class MapFiles:
    folder: Path
    name: str

    @classmethod
    def beside(cls, species: Path) -> "MapFiles":
        return cls(species.parent, species.stem.removesuffix(".species"))

    @property
    def species(self) -> Path:
        return self._file(SPECIES_SUFFIX)

    @property
    def categories(self) -> Path:
        return self._file(SPECIES_SUFFIX + ".aux.xml")

    def layer(self, name: str) -> Path:
        return self._file(f".{name}.tif")

    @property
    def blooms(self) -> Path:
        return self._file(".blooms.gpkg")

    @property
    def preview(self) -> Path:
        return self._file(".preview.png")

    @property
    def summary(self) -> Path:
        return self._file(".summary.json")

    def read_summary(self) -> dict[str, Any]:
        """Empty unless a run finished, and nobody has since broken what it wrote."""
        summary = read_record(self.summary)
        parts = [summary.get(key, {}) for key in ("classes", "input", "model", "settings")]
        is_sound = all(isinstance(part, dict) for part in parts) and isinstance(
            summary.get("layers", []), list
        )
        return summary if is_sound and all(isinstance(area, dict) for area in parts[0].values()) else {}

    def listed_in(self, summary: Mapping[str, Any]) -> list[Path]:
        """All the files of the map that has this summary."""
        layers = map(self.layer, summary.get("layers", _USUAL_LAYERS))
        is_counted = any(area.get("count") is not None for area in summary.get("classes", {}).values())
        blooms = [self.blooms] if is_counted else []
        return [self.species, self.categories, *layers, *blooms, self.preview, self.summary]

    def derived(self) -> list[Path]:
        """What other commands have made of the map, under their usual names."""
        named = [self._file(suffix) for suffix in _DERIVED_SUFFIXES]
        return [*named, *sorted(self.folder.glob(f"{glob.escape(self.name)}.x[0-9]*_y[0-9]*.view.html"))]

    def gis_sidecars(self, layer_names: Iterable[str]) -> list[Path]:
        """Pyramids, statistics and edits from a GIS, which would show an old map over a new one."""
        layers = [self.layer(name) for name in layer_names]
        pyramids = [Path(f"{path}.ovr") for path in (self.species, *layers)]
        statistics = [Path(f"{path}.aux.xml") for path in layers]
        return [*pyramids, *statistics, Path(f"{self.blooms}-wal"), Path(f"{self.blooms}-shm")]

    @property
    def lock(self) -> Path:
        # Names that differ only in case are one name on macOS and Windows.
        return self.folder / f".{self.name.casefold()}.lock"

    def output(self, template: str | os.PathLike[str]) -> Path:
        """Where something made from this map goes: ``{map}`` stands for its path without ``.species.tif``."""
        return Path(str(needed(template)).replace("{map}", str(self._file(""))))

    def _file(self, suffix: str) -> Path:
        return self.folder / (self.name + suffix)
