"""Where a comparison's files go. A rerun replaces its own, and nobody else's."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import Any

from forage.errors import OutputError
from forage.outputs import read_record, replacing_all
from forage.scoring.tally import Tally

RECORD_SUFFIX = ".comparison.json"


@dataclass(frozen=True)
class Claim:
    """The names of a run's files, its record last, and the files of the two sides that they come from."""

    names: Sequence[str]
    tallies: Sequence[Tally]

    def choose_folder(self, output: Path, subfolder: str, overwrite: bool) -> Path:
        """`output`, or if other results there have these names, the first `subfolder` in which none has."""
        if output.exists() and not output.is_dir():
            raise OutputError(f"{output} is a file. Give a folder for the comparison with -o.")
        folders = chain(
            [output, output / subfolder], (output / f"{subfolder}-{number}" for number in count(2))
        )
        return next(folder for folder in folders if overwrite or self._is_free(folder))

    @contextmanager
    def writing(self, folder: Path, document: dict[str, Any]) -> Iterator[dict[str, Path]]:
        """Yield a temporary path for each name. All arrive together, and an earlier run's leftovers go."""
        paths = [folder / name for name in self.names]
        earlier = _listed(read_record(paths[-1]))
        with replacing_all(paths) as temporaries:
            yield dict(zip(self.names, temporaries, strict=True))
            text = json.dumps(document | {"inputs": self._inputs}, indent=2, allow_nan=False)
            temporaries[-1].write_text(text)
        for name in earlier - set(self.names):
            (folder / name).unlink(missing_ok=True)

    @property
    def _inputs(self) -> list[list[str]]:
        sides = zip(*((tally.judged, tally.labels) for tally in self.tallies), strict=True)
        return [sorted({str(Path(file).resolve()) for file in chain(*side)}) for side in sides]

    def _is_free(self, folder: Path) -> bool:
        taken = {name for name in self.names if (folder / name).exists()}
        inputs = self._inputs
        for record in map(read_record, folder.glob(f"[!.]*{RECORD_SUFFIX}")):
            # Overlap is enough: a picture or a chip may have been added since.
            theirs = record.get("inputs", [[], []])
            if all(set(ours) & set(other) for ours, other in zip(inputs, theirs, strict=True)):
                taken -= _listed(record)
        return not taken


def _listed(record: dict[str, Any]) -> set[str]:
    return {Path(file).name for file in record.get("files", [])}
