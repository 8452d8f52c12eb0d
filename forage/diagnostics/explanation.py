"""The result of `forage.explain`."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from forage.diagnostics.deciders import GATE, NETWORK
from forage.diagnostics.features import QUESTIONS
from forage.diagnostics.shapley import Contributions
from forage.display import Part, Result, Table
from forage.features.families import FAMILIES

ZONES = ("ground", "other plants", "the plant")
_POOR_FIT = 0.5
_WHO_DECIDED = {
    NETWORK: "The network gave this answer. It has no window features, so what each family adds is left out.",
    GATE: "The window model ruled this place out as plain ground, so the network was not asked. These are "
    "the window model's reasons.",
}


@dataclass(frozen=True, eq=False)
class Explanation(Result):
    """Why a model gives one pixel its class.

    Attributes
    ----------
    column, row
        The pixel, in `picture`.
    mapped_as
        Its class, as `forage.map` gives it.
    decided_by
        What gave it, and is explained: "windows" or, in a deep model, the "network" or the "gate".
    probabilities, unfamiliarity
        Those of its cell.
    evidence_shares, area_shares
        For each of ``ZONES``, its share of the evidence for the class, and of the area in view. "The plant"
        is the mapped patch under the pixel. The first is empty where no superpixel clearly counts.
    fit
        How much of the answer's variation the superpixels' weights explain.
    contributions
        For each stage that had a say. Empty where the network decided.
    path
        Where the picture was saved, if anywhere.
    """

    picture: str
    column: int
    row: int
    mapped_as: str
    decided_by: str
    probabilities: dict[str, float]
    unfamiliarity: float
    evidence_shares: dict[str, float]
    area_shares: dict[str, float]
    fit: float
    contributions: dict[str, Contributions]
    png: bytes = field(default=b"", repr=False)
    path: Path | None = None

    @property
    def evidence_on_plant(self) -> float | None:
        """None on ground."""
        return self.evidence_shares.get(ZONES[-1]) if self.area_shares[ZONES[-1]] else None

    @property
    def headline(self) -> str:
        return (
            f"{self.picture} at {self.column},{self.row} is mapped as {self.mapped_as}, "
            f"which is expected to cover {self.probabilities[self.mapped_as]:.0%} of its cell."
        )

    def remarks(self) -> list[str]:
        """Where the evidence lies, and any reason to doubt the answer or its explanation."""
        remarks = [_WHO_DECIDED[self.decided_by]] if self.decided_by in _WHO_DECIDED else []
        if not self.evidence_shares:
            remarks.append("No one part of the picture decides the answer.")
        elif self.evidence_on_plant is not None:
            ground, others, plant = (self.evidence_shares[zone] for zone in ZONES)
            remarks.append(
                f"{plant:.0%} of the evidence lies on the plant, which fills "
                f"{self.area_shares[ZONES[-1]]:.1%} of the view; "
                f"{others:.0%} lies on other plants and {ground:.0%} on the ground."
            )
            if ground > 0.5:
                remarks.append(
                    "The answer rests mostly on the surroundings. `forage audit` checks for shortcuts."
                )
        if self.evidence_shares and self.fit < _POOR_FIT:
            remarks.append(
                f"The superpixels' weights are rough here: they explain {self.fit:.0%} of the changes."
            )
        if self.unfamiliarity > 1:
            remarks.append("This place is unlike the model's training data, so the answer may well be wrong.")
        return remarks

    def describe(self) -> list[Part]:
        parts: list[Part] = ["\n".join([self.headline, *self.remarks()])]
        for stage, added in self.contributions.items():
            rows = sorted(added.families.items(), key=lambda row: -row[1])
            parts += [
                f"{QUESTIONS[stage].capitalize()} Before the second look, the answer's log odds are "
                f"{added.here:+.1f} here, and {added.elsewhere:+.1f} on {added.compared_with}.",
                Table(
                    ["what makes the difference", "adds"], [(FAMILIES[name].meaning, x) for name, x in rows]
                ),
            ]
        return parts + ([f"Picture: {self.path}"] if self.path else [])

    def to_dict(self) -> dict[str, Any]:
        values = asdict(self) | {
            "evidence_on_plant": self.evidence_on_plant,
            "path": self.path and str(self.path),
        }
        del values["png"]
        return values

    def illustration(self) -> bytes:
        return self.png
