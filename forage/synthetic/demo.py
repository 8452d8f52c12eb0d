"""The whole job from start to end, on meadows generated for the purpose."""

import logging
import os
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from forage.display import Part, Result
from forage.errors import OutputError
from forage.mapping import SpeciesMap, find_maps, map
from forage.outputs import replacing
from forage.scoring import Agreement, Comparison, compare
from forage.synthetic.meadow import write_meadow

log = logging.getLogger(__name__)

CAVEAT = "These meadows are synthetic. The scores show that forage runs, not how well it maps real flowers."
_MARKER = "SYNTHETIC.txt"
_LABELLED_PX, _SURVEY_PX = (2200, 1600), (2200, 1400)


@dataclass(frozen=True)
class Demo(Result):
    """What the demo made, and the commands that make the same."""

    folder: Path
    commands: tuple[str, ...]
    species_map: SpeciesMap
    comparison: Comparison | Agreement

    def describe(self) -> list[Part]:
        errors = next(path for path in self.comparison.files if path.name.endswith("blended.all-species.png"))
        return [
            *self.species_map.describe(),
            *self.comparison.describe(),
            "The demo ran:\n" + "\n".join(f"    {command}" for command in self.commands),
            f"Look at the map in {self.species_map.files.preview}\nand at its errors in {errors}",
            CAVEAT,
        ]

    def to_dict(self) -> dict[str, Any]:
        return {
            "synthetic": True,
            "note": CAVEAT,
            "folder": str(self.folder),
            "commands": list(self.commands),
            "map": self.species_map.to_dict(),
            "comparison": self.comparison.to_dict(),
        }

    def illustration(self) -> bytes:
        return self.species_map.illustration()


def run_demo(folder: str | os.PathLike[str] = "forage-demo", *, seed: int = 0) -> Demo:
    """Generate two meadows, train on one, map the other and compare that map with its labels.

    Parameters
    ----------
    folder
        A new or empty folder, or that of an earlier demo.
    seed
        Of the meadows and of training.
    """
    from forage.training import train

    folder = Path(folder)
    if folder.exists() and not (folder / _MARKER).is_file() and (folder.is_file() or any(folder.iterdir())):
        raise OutputError(f"{folder} already holds other things. Give the demo a new or empty folder.")
    with replacing(folder / _MARKER) as marker:
        marker.write_text(
            f"{CAVEAT}\n`forage demo` made this folder, and replaces its files when run again.\n"
        )

    log.info("Generating two synthetic meadows in %s", folder)
    labelled = write_meadow(folder / "labelled" / "plot.tif", 2 * seed, *_LABELLED_PX).mosaic.parent
    survey = write_meadow(folder / "survey" / "meadow.tif", 2 * seed + 1, *_SURVEY_PX)
    model, maps, scores = folder / "model.forage", folder / "maps", folder / "comparison"
    commands = []

    def announce(*words: object) -> None:
        commands.append(shlex.join(["forage", *(str(word) for word in words)]))
        log.info("\n$ %s", commands[-1])

    announce("train", labelled, "-o", model, "--seed", seed, "--overwrite")
    train(labelled, model, seed=seed, overwrite=True)
    announce("map", survey.mosaic, "-m", model, "-o", maps)
    (species_map,) = find_maps(map(survey.mosaic, model, maps))
    announce("compare", species_map.path, survey.labels, "-o", scores)
    return Demo(folder, tuple(commands), species_map, compare(species_map.path, survey.labels, scores))
