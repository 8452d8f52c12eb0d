"""One picture with everything that decides its map, and the record that the map keeps of it."""

import json
import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from forage import __version__
from forage.imagery import Picture
from forage.mapping.files import MapFiles
from forage.mapping.species_map import SpeciesMap
from forage.model import Model
from forage.outputs import read_record


@dataclass(frozen=True)
class Job:
    """`options` are the arguments with which the picture was opened."""

    picture: Picture
    options: dict[str, Any]
    model: Model
    site: str | None
    date: str | None

    @property
    def source(self) -> Path | None:
        return self.picture.path and absolute(self.picture.path)

    def keeping_flight_of(self, earlier: SpeciesMap) -> "Job":
        """With the site and date that this very picture was given before, where it now has none."""
        if earlier.source_fingerprint != self.picture.fingerprint:
            return self
        return replace(self, site=self.site or earlier.site, date=self.date or earlier.date)

    def record(self, files: MapFiles) -> dict[str, Any]:
        """The summary's account of where the map came from."""
        picture, grid, model = self.picture, self.picture.grid, self.model
        return {
            "site": self.site,
            "date": self.date,
            "input": {
                "path": self.source and str(self.source),
                "path_from_map": self._source_from(files),
                "fingerprint": picture.fingerprint,
                "revision": picture.revision,
                "width": grid.width,
                "height": grid.height,
                "crs": grid.crs and grid.crs.to_string(),
                "gsd_m": grid.gsd_m,
            },
            "model": {"path": model.path and str(absolute(model.path)), "sha256": model.digest},
            "settings": {
                **self.options,
                "full_scale": picture.full_scale,
                "mapped_at_gsd_m": picture.at_resolution(model.gsd_m).grid.gsd_m,
                "stride_px": model.predictor.stride_px,
            },
            "version": __version__,
        }

    def changes(self, files: MapFiles) -> list[str]:
        """Why the map in `files` isn't this job's finished result. Empty if it is."""
        old, new = read_record(files.summary), self.record(files)
        if not (old and all(path.is_file() for path in files.all)):
            return ["its map is unfinished"]
        deciding = {
            "the picture": [("input", key) for key in ("path_from_map", "fingerprint", "revision")],
            "the model": [("model", "sha256")],
            "a setting": [("settings", key) for key in self.options],
        }
        changed = [
            what
            for what, keys in deciding.items()
            if any(old.get(part, {}).get(key) != new[part][key] for part, key in keys)
        ]
        changed += [f"the {key}" for key in ("site", "date", "version") if old.get(key) != new[key]]
        return [f"{what} has changed" for what in changed]

    def tags(self, files: MapFiles) -> dict[str, str]:
        """What lets the species raster stand alone."""
        model = self.model
        tags = {
            "CLASS_NAMES": json.dumps(list(model.classes)),
            "SOURCE": self.source,
            "SOURCE_FROM_MAP": self._source_from(files),
            "SOURCE_FINGERPRINT": self.picture.fingerprint,
            "SOURCE_OPTIONS": json.dumps(self.options),
            "MODEL": model.path and absolute(model.path),
            "MODEL_SHA256": model.digest,
            "SITE": self.site,
            "DATE": self.date,
            "FALSE_ALARM_RATE": model.validation and json.dumps(model.validation.false_alarm_rate),
            "FOOTPRINTS": json.dumps([asdict(footprint) for footprint in model.footprints]),
            "FORAGE_VERSION": __version__,
        }
        return {name: str(value) for name, value in tags.items() if value}

    def _source_from(self, files: MapFiles) -> str | None:
        folder = files.folder.resolve()
        if self.source is None or self.source.drive != folder.drive:
            return None
        return Path(os.path.relpath(self.source, folder)).as_posix()


def absolute(path: Path) -> Path:
    """The path through real folders, keeping the file's own name even where it is a link."""
    return path.parent.resolve() / path.name
