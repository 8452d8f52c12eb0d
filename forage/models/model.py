"""A trained model: a predictor, and all that is known about how it came to be."""

import hashlib
import os
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import forage
from forage.classes import GROUND_NAME, MAX_SPECIES, RULES, Colour, class_colours, name_key
from forage.errors import ModelError
from forage.models.base import Predictor
from forage.models.file import FORMAT, State, pack, unpacking
from forage.models.validation import ClassCount, Finding, Validation
from forage.outputs import refuse_existing, replacing
from forage.raster.identity import Footprint
from forage.results import Part, Result, Table, format_number

DEFAULT_PATH = Path("model.forage")


@dataclass(frozen=True, eq=False, repr=False)
class Model(Result):
    """What `forage.train` makes and `forage.map` uses.

    Attributes
    ----------
    classes
        Ground, then the species. A map's codes index this.
    gsd_m
        The size of the pixels that it works in. None if its pictures had none.
    full_scale
        The value that became 255 in its 16-bit or float pictures.
    validation
        None where the labels were too few to hold any out.
    findings
        What training found wrong.
    blank_rules
        What each source's unlabelled pixels were taken for.
    rule
        What its labeller counted as flower, if that was recorded: "petals" or "plants".
    path, format
        Where it was saved or loaded, and in which format.
    """

    classes: tuple[str, ...]
    predictor: Predictor
    colours: tuple[Colour, ...] = ()
    gsd_m: float | None = None
    full_scale: float | None = None
    validation: Validation | None = None
    findings: tuple[Finding, ...] = ()
    labelled: tuple[ClassCount, ...] = ()
    blank_rules: tuple[str, ...] = ()
    footprints: tuple[Footprint, ...] = ()
    seed: int = 0
    rule: str | None = None
    version: str = forage.__version__
    path: Path | None = None
    format: int = FORMAT

    def __post_init__(self) -> None:
        object.__setattr__(self, "colours", self.colours or class_colours(self.classes))
        if (
            not 2 <= len(self.classes) == len(self.colours) <= 1 + MAX_SPECIES
            or self.classes[0] != GROUND_NAME
        ):
            raise ValueError("its classes aren't ground and some species, each with a colour")
        if len(set(map(name_key, self.classes)) - {""}) < len(self.classes):
            raise ValueError("a class has no name, or the name of another")
        if self.rule not in (None, *RULES):
            raise ValueError("its labelling rule is unknown")
        if self.predictor.class_count != len(self.classes):
            raise ValueError("its predictor knows other classes")
        if not all(0 <= value <= 255 for colour in self.colours for value in colour):
            raise ValueError("a colour is out of range")
        if any(value is not None and value <= 0 for value in (self.gsd_m, self.full_scale)):
            raise ValueError("its ground size or full scale isn't positive")

    def __repr__(self) -> str:
        return f"<Model of {', '.join(self.classes[1:])}>"

    @property
    def counted(self) -> tuple[str, ...]:
        """The species whose blooms it counts."""
        return tuple(self.classes[code] for code in self.predictor.counted)

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of its file."""
        return hashlib.sha256(pack(self._state())).hexdigest()

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> "Model":
        """Write the model, and return it with its new `path`."""
        refuse_existing(path, overwrite)
        with replacing(path) as temporary:
            temporary.write_bytes(packed := pack(self._state()))
        return self._stored(Path(path), packed, FORMAT)

    def describe(self) -> list[Part]:
        size = f"{100 * self.gsd_m:.3g} cm a pixel" if self.gsd_m else "ground size unknown"
        parts: list[Part] = [f"Model {self.path or 'in memory'}: {', '.join(self.classes[1:])} ({size})"]
        if self.labelled:
            rows = [(count.name, count.pixels, count.plants, count.pictures) for count in self.labelled]
            parts += [Table(["class", "pixels", "plants", "pictures"], rows), "\n".join(self.blank_rules)]
        parts += self._describe_blooms()
        parts += self.predictor.describe()
        parts += self.validation.describe() if self.validation else []
        return parts + [f"! {finding.message}" for finding in self.findings]

    def _describe_blooms(self) -> list[Part]:
        lines = []
        for count in self.labelled:
            if count.diameter_px:
                size = f" ({format_number(100 * self.gsd_m * count.diameter_px)} cm)" if self.gsd_m else ""
                lines.append(
                    f"A marked {count.name} was found to be about {count.diameter_px:.0f} px across{size}."
                )
        if self.counted:
            lines.append(f"It counts {', '.join(self.counted)}.")
        return ["\n".join(lines)] if lines else []

    def illustration(self) -> bytes | None:
        return self.predictor.illustration()

    def to_dict(self) -> dict[str, Any]:
        return {
            "path": self.path and str(self.path),
            "sha256": self.digest,
            "format": self.format,
            "version": self.version,
            "kind": self.predictor.kind,
            "classes": list(self.classes),
            "counted": list(self.counted),
            "gsd_m": self.gsd_m,
            "full_scale": self.full_scale,
            "stride_px": self.predictor.stride_px,
            "seed": self.seed,
            "rule": self.rule,
            "labelled": [asdict(count) for count in self.labelled],
            "blank_rules": list(self.blank_rules),
            "validation": self.validation and self.validation.to_dict(),
            "fine_tuning": None,
            **self.predictor.to_dict(),
            "findings": [asdict(finding) for finding in self.findings],
            "trained_on": list(dict.fromkeys(footprint.name for footprint in self.footprints)),
        }

    def _stored(self, path: Path, packed: bytes, format: int) -> "Model":
        model = replace(self, path=path, format=format)
        vars(model)["digest"] = hashlib.sha256(packed).hexdigest()
        return model

    def _state(self) -> dict[str, Any]:
        return {
            "version": self.version,
            "classes": self.classes,
            "colours": self.colours,
            "gsd_m": self.gsd_m,
            "full_scale": self.full_scale,
            "seed": self.seed,
            "rule": self.rule,
            "validation": self.validation and asdict(self.validation),
            "findings": [asdict(finding) for finding in self.findings],
            "labelled": [asdict(count) for count in self.labelled],
            "blank_rules": self.blank_rules,
            "footprints": [asdict(footprint) for footprint in self.footprints],
            "predictor": self.predictor.stored(),
        }

    @classmethod
    def _from_state(cls, state: State) -> "Model":
        return cls(
            predictor=Predictor.restored(state.get("predictor", State)),
            version=state.get("version", str),
            classes=state.get("classes", tuple[str, ...]),
            colours=state.get("colours", tuple[Colour, ...]),
            gsd_m=state.get("gsd_m", float | None),
            full_scale=state.get("full_scale", float | None),
            seed=state.get("seed", int),
            rule=state.get("rule", str | None, None),
            validation=state.get("validation", Validation | None),
            findings=state.get("findings", tuple[Finding, ...]),
            labelled=state.get("labelled", tuple[ClassCount, ...]),
            blank_rules=state.get("blank_rules", tuple[str, ...]),
            footprints=state.get("footprints", tuple[Footprint, ...]),
        )


def load_model(path: "str | os.PathLike[str] | Model | None" = None) -> Model:
    """Open a model file.

    Parameters
    ----------
    path
        Default: ``./model.forage``, then ``$FORAGE_MODEL``. A `Model` is returned as it is.

    Raises
    ------
    ModelError
        If there is none, or the file is no model, is damaged, or comes from a newer forage.
    """
    if isinstance(path, Model):
        return path
    chosen = path or (DEFAULT_PATH if DEFAULT_PATH.exists() else os.environ.get("FORAGE_MODEL"))
    if not chosen or not Path(chosen).is_file():
        missing = (
            f"{chosen} is not a file" if chosen else f"There is no ./{DEFAULT_PATH} and no $FORAGE_MODEL"
        )
        raise ModelError(f"{missing}. Make a model with `forage train LABELS`, or name one with --model.")
    with unpacking(Path(chosen)) as (state, packed):
        return Model._from_state(state)._stored(Path(chosen), packed, state.get("format", int))
