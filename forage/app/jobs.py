"""Long jobs. Each runs forage's own commands, so it can be cancelled, and what it shows does repeat it."""

import glob
import os
import re
import shlex
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import count, dropwhile
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from forage.app.live import import_slow_modules
from forage.app.pictures import as_argument
from forage.locks import owning
from forage.mapping.map_files import SPECIES_SUFFIX
from forage.mapping.species_map import SpeciesMap, find_maps, open_map
from forage.models.model import Model, load_model
from forage.raster.identity import PictureIdentity
from forage.results import format_number

if TYPE_CHECKING:
    from forage.diagnostics.label_errors import SavedSuspect

_PROGRESS = re.compile(r"(?P<activity>.+): (?P<percent>\d+)%, .+ left")


@dataclass(frozen=True)
class Outcome:
    """A table and some sentences for the page, and commands that might come next."""

    columns: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    notes: Sequence[str] = ()
    findings: Sequence[str] = ()
    next: Sequence[str] = ()
    has_suspects: bool = False


class Job:
    """Some commands, run one after another in the background.

    Attributes
    ----------
    labels_version
        Of the labels that it started from.
    """

    def __init__(
        self,
        name: str,
        commands: Sequence[Sequence[str]],
        folder: Path,
        labels_version: str,
        conclude: Callable[[], Outcome],
    ) -> None:
        """Start `commands`, the arguments of ``forage``, in `folder`. `conclude` is called if all succeed."""
        self.name = name
        self.labels_version = labels_version
        self.state: Literal["running", "done", "failed", "cancelled"] = "running"
        self._commands = commands
        self._folder = folder
        self._conclude = conclude
        self._step = 0
        self._activity = ""
        self._share: float | None = None
        self._messages: list[str] = []
        self._report = ""
        self._error = ""
        self._outcome = Outcome()
        self._started = time.monotonic()
        self._process: subprocess.Popen[str] | None = None
        self._lock = threading.Lock()
        threading.Thread(target=self._run, name="forage-job", daemon=True).start()

    def cancel(self) -> None:
        """A command's files arrive whole or not at all, so it may be ended at any moment."""
        with self._lock:
            if self.state == "running":
                self.state = "cancelled"
                if self._process:
                    self._process.terminate()

    def to_dict(self) -> dict[str, Any]:
        warnings = [line.removeprefix("warning: ") for line in self._messages if line.startswith("warning: ")]
        return {
            "name": self.name,
            "state": self.state,
            "labels": self.labels_version,
            "commands": [command_line(command) for command in self._commands],
            "step": self._step,
            "activity": self._activity,
            "share": self._share,
            "seconds": int(time.monotonic() - self._started) if self.state == "running" else None,
            "error": self._error,
            "warnings": warnings,
            "report": self._report,
            "result": asdict(self._outcome),
        }

    def _run(self) -> None:
        try:
            for step, command in enumerate(self._commands):
                self._step, self._activity, self._share = step, "Starting", None
                if not self._run_command(command):
                    return
            self._outcome = self._conclude()
            self._end("done")
        except Exception as error:
            self._error = str(error)
            self._end("failed")

    def _run_command(self, command: Sequence[str]) -> bool:
        environment = os.environ | {"FORAGE_PROGRESS_S": "0.5"}
        with tempfile.TemporaryFile("w+", encoding="utf-8") as printed:
            with self._lock:
                if self.state != "running":
                    return False
                self._process = process = subprocess.Popen(
                    # With -P, no file in the user's folder can stand in for a library.
                    [sys.executable, "-P", "-m", "forage", *command],
                    cwd=self._folder,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=printed,
                    stderr=subprocess.PIPE,
                    encoding="utf-8",
                    errors="replace",
                )
            # However the app ends, short of being killed, the command ends with it.
            with owning(lambda _: process.terminate()), process:
                for line in process.stderr or ():
                    self._read(line.rstrip())
            printed.seek(0)
            self._report += f"$ {command_line(command)}\n{printed.read()}\n"
        if process.returncode:
            error = list(dropwhile(lambda line: not line.startswith("error: "), self._messages))
            lines = error or [f"It stopped with code {process.returncode}.", *self._messages[-3:]]
            self._error = "\n".join(lines).removeprefix("error: ")
            self._end("failed")
        return not process.returncode

    def _read(self, line: str) -> None:
        if progress := _PROGRESS.fullmatch(line):
            self._activity, self._share = progress["activity"], int(progress["percent"]) / 100
        elif line:
            self._messages.append(line)
            if not line.startswith(("warning: ", "error: ")):
                self._activity, self._share = line, None

    def _end(self, state: Literal["done", "failed"]) -> None:
        with self._lock:
            if self.state == "running":
                self.state = state


def command_line(command: Sequence[str]) -> str:
    return shlex.join(["forage", *command])


class Jobs:
    """The app's two jobs, one at a time. Their files go beside the chips' folder, and replace nothing."""

    def __init__(self, chips: Path, picture_arguments: Sequence[str]) -> None:
        self.current: Job | None = None
        self._chips = chips
        self._picture_arguments = picture_arguments
        self._working_folder = Path.cwd()
        self._lock = threading.Lock()

    def start(self, name: str, labels_version: str) -> Job:
        """Start "finish" or "audit", unless a job is running already."""
        with self._lock:
            if self.current is None or self.current.state != "running":
                commands, conclude = self._finish() if name == "finish" else self._audit()
                self.current = Job(name, commands, self._working_folder, labels_version, conclude)
            return self.current

    def cancel(self) -> None:
        if self.current:
            self.current.cancel()

    def suspects(self) -> "list[SavedSuspect] | None":
        """Those of the newest audit. None if there is no audit."""
        import_slow_modules()
        from forage.diagnostics.label_errors import RECORD, read_suspects

        return next((read_suspects(record.parent) for record in self._newest("audit", RECORD)), None)

    @property
    def has_maps(self) -> bool:
        return any(self._newest("maps", f"[!.]*{SPECIES_SUFFIX}"))

    def map_of(self, picture: PictureIdentity) -> SpeciesMap | None:
        """Its newest map, from this run of the app or any other."""
        maps = map(open_map, self._newest("maps", glob.escape(picture.name + SPECIES_SUFFIX)))
        return next((each for each in maps if each.picture.is_same_picture(picture)), None)

    def _newest(self, name: str, pattern: str) -> Iterator[Path]:
        """The files that match `pattern` in ..., NAME-3, NAME-2 and NAME."""
        beside = self._working_folder / self._chips.parent
        numbered = [path for path in beside.glob(f"{name}-*") if path.name[len(name) + 1 :].isdecimal()]
        for folder in sorted([beside / name, *numbered], key=lambda path: (len(path.name), path.name))[::-1]:
            yield from folder.rglob(pattern)

    def _finish(self) -> tuple[list[list[str]], Callable[[], Outcome]]:
        model, maps = self._free("model.forage", "maps")

        def conclude() -> Outcome:
            made = find_maps(self._working_folder / maps)
            return _finished(load_model(self._working_folder / model), made, model, maps)

        train = ["train", as_argument(self._chips), "-o", model]
        return [train, ["map", *self._picture_arguments, "-m", model, "-o", maps]], conclude

    def _audit(self) -> tuple[list[list[str]], Callable[[], Outcome]]:
        (folder,) = self._free("audit")

        def conclude() -> Outcome:
            has_suspects = bool(self.suspects())
            verdict = "Press S for each label that it doubts." if has_suspects else "It doubts no label."
            note = f"Its report is {Path(folder, 'report.html')}. {verdict}"
            return Outcome(notes=[note], has_suspects=has_suspects)

        return [["audit", as_argument(self._chips), "-o", folder]], conclude

    def _free(self, *names: str) -> list[str]:
        """`names`, all with the first number that no earlier run has taken."""
        candidates = ([self._numbered(name, number) for name in names] for number in count(1))
        free = next(
            paths for paths in candidates if not any((self._working_folder / path).exists() for path in paths)
        )
        return [as_argument(path) for path in free]

    def _numbered(self, name: str, number: int) -> Path:
        path = self._chips.parent / name
        return path.with_stem(f"{path.stem}-{number}") if number > 1 else path


def _finished(model: Model, maps: Sequence[SpeciesMap], model_path: str, folder: str) -> Outcome:
    """Each species' amount on the maps that `model` made, and how it did on held-out labels."""
    own = [each for each in maps if each.model_digest == model.digest]
    findings = [finding.message for finding in model.findings]
    if others := len(maps) - len(own):
        findings.append(
            f"{others} of {len(maps)} flights were mapped by the model that their sheet names, and are left "
            "out of these amounts. To map them by the new model, empty the sheet's model column."
        )
    rows = [[name, amount, *_held_out(model, name)] for name, amount in amounts(own).items()] if own else []
    notes = [f"Saved as {model_path}, and in the folder {folder}. The amounts include the map's errors."]
    if rows and model.validation:
        notes.append("The two shares were measured on labels that were kept out of training.")
        if model.validation.drafted:
            notes[-1] += " Some labels began as the model's own map, so they may flatter."
    where = "On the map" if len(own) == 1 else f"On all {len(own)} maps"
    return Outcome(
        columns=["Species", where, "Real ones found", "Mapped ones real"],
        rows=rows,
        notes=notes,
        findings=findings,
        next=[command_line([verb, folder]) for verb in ("view", "summarize", "sample")],
    )


def amounts(maps: Sequence[SpeciesMap]) -> dict[str, str]:
    """By species: its blooms on some maps of one model or, where it isn't counted, its cover."""
    mapped_px = max(sum(int(each.pixel_counts.sum()) for each in maps), 1)
    found = {}
    for name in maps[0].classes[1:]:
        areas = [each.areas[name] for each in maps]
        if name in maps[0].counted:
            found[name] = f"{sum(area['count'] for area in areas):,} blooms"
            continue
        found[name] = f"{sum(area['pixels'] for area in areas) / mapped_px:.2%} cover"
        if all(each.grid.gsd_m for each in maps):
            found[name] += f", {format_number(sum(area['area_m2'] for area in areas))} m²"
    return found


def _held_out(model: Model, name: str) -> list[str]:
    """Recall and precision: of blooms for a counted species, and else of pixels."""
    scores: dict[str, Any] = {}
    if model.validation:
        scores = {score.name: score for score in model.validation.species} | dict(model.validation.counts)
    shares = (scores[name].recall, scores[name].precision) if name in scores else (None, None)
    return ["-" if share is None else f"{share:.0%}" for share in shares]
