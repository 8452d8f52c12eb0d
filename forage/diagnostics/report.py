"""The result of an audit, for a terminal, a notebook and JSON."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from forage.diagnostics.evidence import Evidence
from forage.diagnostics.suspects import Suspect
from forage.diagnostics.trial import FOLDS, LABELS, MODEL
from forage.diagnostics.verdict import Verdict
from forage.display import Part, Result, Table
from forage.model import Model

REPORT, SHEET, LAYER = "report.html", "suspects.csv", "suspects.gpkg"
_SUSPECTS_PRINTED = 10


@dataclass(frozen=True, eq=False, repr=False)
class Audit(Result):
    """What `forage.audit` found.

    Attributes
    ----------
    verdicts
        The gravest first.
    evidence
        The measurements behind them.
    model
        The one that was given, if any.
    folder
        Where the report was written, if anywhere.
    """

    verdicts: list[Verdict]
    evidence: Evidence
    model: Model | None
    folder: Path | None

    def __repr__(self) -> str:
        return f"<Audit of {', '.join(self.evidence.trial.classes[1:])}>"

    @property
    def suspects(self) -> list[Suspect]:
        """Labels that are probably wrong or missing, the most doubtful first."""
        return self.evidence.suspects

    @property
    def subject(self) -> str:
        """What was judged, in a sentence."""
        trial, name = self.evidence.trial, f"The model {(self.model and self.model.path) or 'given'}"
        if trial.judged == MODEL:
            return f"{name} has not seen this ground, so it was judged itself."
        fitted = f"{len(trial.folds)} window models were fitted as `forage train` fits them"
        unseen = f"ground that it had not seen (folds by {trial.validation.split})"
        seen = f"{name} has seen this ground, so it can't be judged here."
        if trial.judged == LABELS:
            return (
                f"{seen} To find suspect labels, {fitted}, and each mapped {unseen}. They may confuse "
                "look-alike species that the network tells apart."
            )
        return f"{seen} Instead, " * bool(self.model) + f"{fitted}, and each was judged on {unseen}."

    def own_scores(self) -> list[Part]:
        """What the given model's training found, unless the audit has measured the same thing again."""
        model, judged = self.model, self.evidence.trial.judged
        if not model or judged == FOLDS:
            return []
        scores = model.validation.describe() if model.validation else []
        # Where only the labels are judged, the findings are among the verdicts.
        return scores + [f"! {finding.message}" for finding in model.findings if judged == MODEL]

    def scores(self) -> Table | None:
        """Of whatever was judged. None where that is only the labels."""
        if self.evidence.trial.judged == LABELS:
            return None
        precision = {each.species: each.average_precision for each in self.evidence.curves}
        plants = {row[0]: row[2] for row in self.evidence.trial.labels.counts().rows}
        rows = [
            (s.name, plants[s.name], s.iou, s.precision, s.recall, s.area_ratio, precision.get(s.name))
            for s in self.evidence.trial.validation.species
        ]
        return Table(
            ["species", "plants", "IoU", "precision", "recall", "area ratio", "average precision"], rows
        )

    def describe(self) -> list[Part]:
        parts: list[Part] = [f"{verdict.level.upper()}: {verdict.message}" for verdict in self.verdicts]
        parts.append(self.subject)
        if scores := self.scores():
            parts.append(scores)
        if own := self.own_scores():
            parts += ["The model's own scores, from its training:", *own]
        if self.suspects:
            rows = [
                (s.kind, s.doubt, s.labelled, s.looks_like, Path(s.file).name, shape_numbers(s)[:20],
                 f"{s.column},{s.row}")
                for s in self.suspects[:_SUSPECTS_PRINTED]
            ]  # fmt: skip
            parts.append(Table(["suspect", "doubt", "labelled", "looks like", "file", "shapes", "at"], rows))
        if self.folder:
            parts.append(
                f"Report: {self.folder / REPORT}. Every suspect is in {SHEET} and {LAYER} beside it."
            )
        return parts

    def to_dict(self) -> dict[str, Any]:
        found, trial, model = self.evidence, self.evidence.trial, self.model
        learning, files = found.learning, {"report": REPORT, "sheet": SHEET, "layer": LAYER}
        document = {
            "verdicts": [asdict(verdict) for verdict in self.verdicts],
            "judged": trial.judged,
            "not_applicable": list(found.not_applicable),
            "model": model and model.to_dict(),
            "classes": list(trial.classes),
            "validation": {"mean_iou": trial.validation.mean_iou, **asdict(trial.validation)},
            "species_auc": {name: auc.value for name, auc in found.species_auc.items()},
            "unfamiliar_share": found.unfamiliar_share,
            "shortcuts": [asdict(each) for each in found.shortcuts],
            "exposure": [asdict(each) for each in found.exposure],
            "learning_curve": learning and {"mean_iou": learning.mean_iou, **asdict(learning)},
            "importance": [asdict(each) for each in found.importance],
            "suspects": [suspect.to_dict() for suspect in self.suspects],
            "curves": [asdict(each) for each in found.curves],
            "files": self.folder and {key: str(self.folder / name) for key, name in files.items()},
        }
        return document | dict.fromkeys(found.not_applicable)


def shape_numbers(suspect: Suspect) -> str:
    return " ".join(map(str, suspect.shapes))
