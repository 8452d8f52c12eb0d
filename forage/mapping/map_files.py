"""The files that make up one map."""

import os
from dataclasses import dataclass
from pathlib import Path

from forage.outputs import needed

SPECIES_SUFFIX = ".species.tif"


def is_output(path: Path) -> bool:
    """Whether a picture is one that `map` wrote, and so no input."""
    return path in MapFiles(path.parent, Path(path.stem).stem).all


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

    @property
    def probability(self) -> Path:
        return self._file(".probability.tif")

    @property
    def unfamiliarity(self) -> Path:
        return self._file(".unfamiliarity.tif")

    @property
    def preview(self) -> Path:
        return self._file(".preview.png")

    @property
    def summary(self) -> Path:
        return self._file(".summary.json")

    @property
    def all(self) -> list[Path]:
        """The summary is last, because it marks a finished run."""
        return [
            self.species,
            self.categories,
            self.probability,
            self.unfamiliarity,
            self.preview,
            self.summary,
        ]

    @property
    def gis_sidecars(self) -> list[Path]:
        """Pyramids and statistics that a GIS may have added, which would show an old map over a new one."""
        layers = self.probability, self.unfamiliarity
        pyramids = [Path(f"{path}.ovr") for path in (self.species, *layers)]
        return pyramids + [Path(f"{path}.aux.xml") for path in layers]

    @property
    def lock(self) -> Path:
        # Names that differ only in case are one name on macOS and Windows.
        return self.folder / f".{self.name.casefold()}.lock"

    def output(self, template: str | os.PathLike[str]) -> Path:
        """Where something made from this map goes: ``{map}`` stands for its path without ``.species.tif``."""
        return Path(str(needed(template)).replace("{map}", str(self._file(""))))

    def _file(self, suffix: str) -> Path:
        return self.folder / (self.name + suffix)
