"""One run of the labelling app: what its pages can look at, and where they are sent next."""

import threading
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from statistics import fmean

from rasterio.windows import Window

from forage.app.editor import Editor
from forage.app.edits import Document, Point
from forage.app.jobs import Jobs
from forage.app.live import LiveModel, import_slow_modules
from forage.app.pictures import Pictures, coordinates_text, key_of, same_place
from forage.app.scene import Mapped
from forage.app.store import Contents, Store
from forage.app.tiles import TILE_PX
from forage.app.views import finished_view, legend, live_view
from forage.classes import RULES, ClassList
from forage.errors import UsageError
from forage.geo.grid import centre_of, overlap, shifted
from forage.labels.shapes import IGNORE_NAME
from forage.models.model import Model
from forage.progress import quietly

_AVERAGED_SCORES = 5
_GOOD_SCORE = 0.9
_LEVEL_GAIN = 0.02


class Labelling:
    """Each public method answers one request, from any thread. `editor` has those that change labels."""

    def __init__(self, pictures: Pictures, folder: Path, model: Model | None, size_px: int) -> None:
        self.folder = folder
        self._pictures = pictures
        self._store = Store(folder.absolute(), size_px, model.classes if model else ())
        self._live = LiveModel(self._store.label_set, model, self._store.contents().version)
        self.editor = Editor(self._store, pictures, self._live)
        self._jobs = Jobs(folder, pictures.arguments)
        # An edit is shown at once, over the prediction that was there.
        self._mapped = lru_cache(3)(self._predict)
        self._has_been_viewed = False
        self._offered: set[tuple[str, Window]] = set()
        self._suspects_seen = 0
        self._choosing = threading.Lock()

    def close(self) -> None:
        self._jobs.cancel()
        self._live.close()
        self._pictures.close()

    def project(self) -> Document:
        """What never changes."""
        return {
            "id": key_of(self._store.folder),
            "folder": str(self._store.folder),
            "rules": RULES,
            "pictures": [{"key": key, "title": title} for key, title in self._pictures.titles().items()],
        }

    def state(self) -> Document:
        """What may change, which pages ask for again and again. So edits from elsewhere are noticed too."""
        contents = self._store.contents()
        # Fitting imports much, which would hold up the first view.
        if self._has_been_viewed:
            self._live.follow(contents.version)
        is_behind = self._live.is_behind(contents.version)
        version, model = self._newest_model(contents)
        rule = contents.settings.get("rule")
        scores = sorted(chip.score for chip in contents.chips if chip.score)
        return {
            "labels": contents.version,
            "rule": rule if isinstance(rule, str) and rule in RULES else None,
            "classes": _tallied(contents),
            "unsure": IGNORE_NAME,
            "accepted": sum(chip.state == "complete" for chip in contents.chips),
            "progress": _progress([share for _, share in scores]),
            "problems": contents.problems,
            "model": {
                "version": version,
                "is_behind": is_behind,
                "is_improving": self._live.is_improving,
                "hint": self._live.hint and self._live.hint.removeprefix(f"{self._store.folder}: "),
                "classes": model.classes if model else (),
                "counted": model.counted if model else (),
            },
            "job": self._jobs.current and self._jobs.current.to_dict(),
            "finished": self._jobs.has_maps,
        }

    def picture(self, key: str) -> Document:
        """Its size and its tiles. It starts at the last square that was edited, or else in the middle."""
        opened, contents = self._pictures[key], self._store.contents()
        labelled = [chip for chip in contents.of(opened.identity) if chip.labels]
        middle = contents.square_at(opened.identity, centre_of(opened.grid.whole))
        return {
            "key": key,
            "name": opened.identity.name,
            "width": opened.grid.width,
            "height": opened.grid.height,
            "gsd_m": opened.grid.gsd_m,
            "start": centre_of(max(labelled, key=lambda chip: chip.modified_ns, default=middle).window),
            "tile_px": TILE_PX,
            "top_level": opened.pyramid.top_level,
            "overview_level": opened.pyramid.overview_level,
            "overview_share": opened.pyramid.overview_share,
        }

    def tile(self, key: str, level: int, x: int, y: int) -> bytes | None:
        pyramid = self._pictures[key].pyramid
        return pyramid.tile(level, x, y) if level <= pyramid.top_level else None

    def overview(self, key: str) -> bytes:
        return self._pictures[key].pyramid.thumbnail()

    def place(self, key: str, point: Point, on: str | None) -> Document:
        """A point's coordinates, and where it lies `on` another flight."""
        grid = self._pictures[key].grid
        same = on and same_place(grid, *point, self._pictures[on].grid)
        return {"text": coordinates_text(grid, *point), "same": same}

    def view(
        self,
        key: str,
        window: tuple[int, int, int, int],
        scale: float,
        finished: bool,
        held_at: Point | None,
        held_model: str | None,
    ) -> Document:
        """The labels and the map in a window, or else the `finished` map, for a screen's `scale`.

        The square `held_at` a point keeps the map of `held_model`, so that what was checked there stays put.
        """
        self._has_been_viewed = True
        opened, contents = self._pictures[key], self._store.contents()
        if (seen := overlap(Window(*window), opened.grid.whole)) is None:
            raise UsageError("That view is outside the picture.")
        if finished:
            return finished_view(self._jobs.map_of(opened.identity), seen, scale, contents.classes)
        version, model = self._newest_model(contents)
        older = self._live.model(held_model, contents.classes)
        held = None
        if held_at and model and older and older.counted == model.counted:
            held = contents.square_at(opened.identity, held_at).window

        def predict() -> Mapped:
            mapped = self._mapped(model, key, seen, contents.classes.names)
            return (
                mapped.with_part(self._mapped(older, key, held, contents.classes.names)) if held else mapped
            )

        view = live_view(contents, opened.identity, seen, scale, predict if model else None)
        return view | {"model": version, "held": held and {"window": held.flatten(), "model": held_model}}

    def next_place(self, picture: str) -> Document:
        """A draft that awaits checking, or else the most useful square that isn't complete."""
        import_slow_modules()
        from forage.labelling.selection import next_place

        opened, contents = self._pictures[picture], self._store.contents()
        _, model = self._newest_model(contents)
        chips = contents.of(opened.identity)
        with self._choosing, quietly():
            unseen = [chip for chip in chips if (picture, chip.window) not in self._offered]
            taken = [chip.window for chip in chips if chip.state == "complete"]
            taken += [window for key, window in self._offered if key == picture]
            window = next((chip.window for chip in unseen if chip.state == "draft"), None) or next_place(
                opened.picture, model, taken, contents.size_px, seed=len(taken)
            )
            if window is None:
                self._offered = {place for place in self._offered if place[0] != picture}
                raise UsageError("You have been to every square of this picture. Try another, or finish.")
            window = contents.square_at(opened.identity, centre_of(window)).window
            self._offered.add((picture, window))
        return {"picture": picture, "window": window.flatten()}

    def next_suspect(self) -> Document:
        """The next label on these pictures that the newest audit doubts. After the last, it starts again."""
        if (doubted := self._jobs.suspects()) is None:
            return {"is_audited": False, "suspect": None}
        chips = {
            chip.png.resolve().with_suffix(".json"): chip for chip in self._store.contents().chips if chip.png
        }
        suspects = []
        for suspect in doubted:
            square = chips.get(suspect.file.resolve())
            if square and square.chip and (key := key_of(square.chip.mosaic)) in self._pictures:
                window = shifted(suspect.window, square.window.col_off, square.window.row_off)
                suspects.append({"picture": key, "window": window.flatten(), "message": suspect.message})
        seen = self._suspects_seen
        self._suspects_seen = seen + 1 if seen < len(suspects) else 0
        found = (
            suspects[seen] | {"number": seen + 1, "count": len(suspects)} if seen < len(suspects) else None
        )
        return {"is_audited": True, "suspect": found}

    def start_job(self, name: str) -> Document:
        self._suspects_seen = 0
        return self._jobs.start(name, self._store.contents().version).to_dict()

    def cancel_job(self) -> Document:
        self._jobs.cancel()
        return {}

    def _newest_model(self, contents: Contents) -> tuple[str | None, Model | None]:
        version = self._live.version
        model = self._live.model(version, contents.classes)
        return version if model else None, model

    def _predict(self, model: Model, key: str, window: Window, classes: tuple[str, ...]) -> Mapped:
        return Mapped.of(model, self._pictures[key].picture, window, ClassList(classes))


def _tallied(contents: Contents) -> list[Document]:
    """Each class, with how many marks and how many painted shapes it has."""
    classes = contents.classes
    marks: Counter[int] = Counter()
    areas: Counter[int] = Counter()
    for chip in contents.chips:
        marks.update({classes.code(name): count for name, count in chip.mark_counts.items()})
        areas.update({classes.code(name): count for name, count in chip.area_counts.items()})
    return [each | {"marks": marks[code], "areas": areas[code]} for code, each in enumerate(legend(classes))]


def _progress(scores: Sequence[float]) -> Document:
    """The running score, and whether it says to stop: it is good, or more squares haven't raised it."""
    recent = scores[-_AVERAGED_SCORES:]
    earlier = scores[-2 * _AVERAGED_SCORES : -_AVERAGED_SCORES]
    trend = None
    if len(recent) == _AVERAGED_SCORES and fmean(recent) >= _GOOD_SCORE:
        trend = "good"
    elif len(earlier) == _AVERAGED_SCORES and fmean(recent) < fmean(earlier) + _LEVEL_GAIN:
        trend = "level"
    mean = fmean(recent) if recent else None
    return {
        "scores": scores,
        "recent": mean,
        "averaged": len(recent),
        "good": _GOOD_SCORE,
        "trend": trend,
    }
