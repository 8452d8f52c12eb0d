"""The result of mapping many pictures."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, overload

from forage.display import Part, Result, Table
from forage.errors import ForageError
from forage.mapping.species_map import SpeciesMap


@dataclass(frozen=True)
class Outcome:
    """What became of one input: "mapped", "up to date" or "failed"."""

    input: str
    status: str
    map: SpeciesMap | None = None
    error: Exception | None = None


@dataclass(frozen=True)
class MapBatch(Result, Sequence[SpeciesMap]):
    """A sequence of maps, in the order of their pictures."""

    outcomes: tuple[Outcome, ...]

    @cached_property
    def maps(self) -> list[SpeciesMap]:
        return [outcome.map for outcome in self.outcomes if outcome.map]

    @property
    def failures(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.error]

    def __len__(self) -> int:
        return len(self.maps)

    @overload
    def __getitem__(self, index: int) -> SpeciesMap: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[SpeciesMap]: ...
    def __getitem__(self, index: int | slice) -> SpeciesMap | Sequence[SpeciesMap]:
        return self.maps[index]

    def to_dict(self) -> dict[str, Any]:
        return {
            "maps": [{"status": each.status, **each.map.to_dict()} for each in self.outcomes if each.map],
            "failed": [{"input": each.input, "error": str(each.error)} for each in self.failures],
        }

    def describe(self) -> list[Part]:
        species = list(dict.fromkeys(name for found in self.maps for name in found.classes[1:]))
        flight = [key for key in ("site", "date") if any(getattr(found, key) for found in self.maps)]
        rows = []
        for outcome in self.outcomes:
            summary = outcome.map.to_dict() if outcome.map else {}
            unit = "area_m2" if outcome.map and outcome.map.grid.gsd_m else "pixels"
            unfamiliar = summary.get("unfamiliar_share")
            rows.append(
                [
                    str(outcome.map.path) if outcome.map else outcome.input,
                    outcome.status,
                    *(summary.get(key) for key in flight),
                    *(summary.get("classes", {}).get(name, {}).get(unit) for name in species),
                    unit.removeprefix("area_") if summary else None,
                    None if unfamiliar is None else round(100 * unfamiliar),
                ]
            )
        return [Table(["map", "status", *flight, *species, "unit", "unfamiliar %"], rows)]


class IncompleteBatch(ForageError):
    """Some pictures couldn't be mapped. `batch` holds the others' maps, which are finished."""

    def __init__(self, batch: MapBatch) -> None:
        causes = (
            f"\n  {each.error}" if each.input in str(each.error) else f"\n  {each.input}: {each.error}"
            for each in batch.failures
        )
        super().__init__(f"{len(batch.failures)} of {len(batch.outcomes)} pictures failed:{''.join(causes)}")
        self.batch = batch
