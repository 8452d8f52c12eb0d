"""The key to a sample: which stratum each point came from. It is kept apart from the sheet."""

import hashlib
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from forage.classes import Colour
from forage.errors import SheetError
from forage.mapping import SpeciesMap

DESIGN_FILE = "design.json"


class Design(BaseModel, frozen=True):
    """All that `estimate` needs besides the answers, so that it works without the map.

    Attributes
    ----------
    stratum_pixels
        The size of clear ground, likely-missed ground, then each species.
    points
        The stratum of each point, by its name.
    """

    format: Literal[1] = 1
    map_name: str
    map_sha256: str
    classes: tuple[str, ...]
    colours: tuple[Colour, ...]
    pixel_area_m2: float | None
    stratum_pixels: tuple[int, ...]
    seed: int
    points: dict[str, int]

    @property
    def tag(self) -> str:
        """Ties a sheet to this design. The letter keeps spreadsheets from taking it for a number."""
        return "s" + hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:7]

    @classmethod
    def read(cls, path: Path) -> Self:
        if not path.is_file():
            raise SheetError(
                f"{path} is missing. Keep the sheet in the folder that `forage sample` made, or give "
                "that folder with --sample."
            )
        try:
            return cls.model_validate_json(path.read_bytes())
        except ValidationError:
            raise SheetError(
                f"{path} is not as `forage sample` wrote it. Draw it again with the same seed."
            ) from None


def map_digest(species_map: SpeciesMap) -> str:
    with species_map.path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
