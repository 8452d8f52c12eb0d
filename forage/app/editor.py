"""Saving edits: drawing, accepting a square with its score, undoing, and naming species."""

import datetime as dt
import math
from pathlib import Path
from typing import Any

import shapely
from rasterio.windows import Window

from forage.app import edits
from forage.app.edits import Change, Document, Edit
from forage.app.live import LiveModel, import_slow_modules
from forage.app.pictures import Pictures
from forage.app.scene import Drawn, Mapped, share_right
from forage.app.store import SCORE_KEY, Contents, Square, Store
from forage.classes import RULES, means_ground, means_ignore, name_key
from forage.errors import UsageError
from forage.geo.grid import bounds_of, grown, overlap, window_between
from forage.models.model import Model

_MOST_SPECIES = 250
_MOST_SQUARES_AN_EDIT = 64
_UNDO_DEPTH = 2000
_FIRST_MODELS_KEPT = 30

Changes = dict[Path, Change]
"""By chip."""


class Editor:
    """Each public method answers one request. When it returns, the change is on the disk."""

    def __init__(self, store: Store, pictures: Pictures, live: LiveModel) -> None:
        self._store = store
        self._pictures = pictures
        self._live = live
        self._changes: dict[str, Changes] = {}
        # The model whose map of each square was first corrected, and the square as it then was.
        self._first_seen: dict[tuple[str, Window], tuple[Model, Square]] = {}

    def edit(self, edit: Edit) -> Document:
        import_slow_modules()
        message = None
        with self._store.locked() as contents:
            if (changes := self._changes.get(edit.id)) is None:
                if edit.action == "revert":
                    changes = self._revert(contents, edit.target)
                elif edit.action in ("accept", "complete"):
                    changes, message = self._accept(contents, edit)
                else:
                    changes = self._draw(contents, edit)
                _remember(self._changes, edit.id, changes, _UNDO_DEPTH)
        self._live.follow(self._store.contents().version)
        if edit.action == "erase" and not changes:
            message = "There is no label there. To correct the map, paint ground over it."
        return {"changed": bool(changes), "message": message}

    def set_rule(self, rule: str) -> Document:
        if rule not in RULES:
            raise UsageError(f"The rule must be one of: {', '.join(RULES)}.")
        with self._store.locked():
            self._store.update_settings(rule=rule)
        return {"rule": rule}

    def add_species(self, name: str) -> Document:
        with self._store.locked() as contents:
            name = contents.classes.spelling(_checked_name(name))
            if name not in contents.classes:
                if len(contents.classes.species) >= _MOST_SPECIES:
                    raise UsageError(f"There may be at most {_MOST_SPECIES} species.")
                self._store.update_settings(species=[*contents.classes.species, name])
        return {"name": name}

    def rename_species(self, old: str, new: str) -> Document:
        """An empty name removes a species that has no labels."""
        with self._store.locked() as contents:
            classes = contents.classes
            chips = [chip for chip in contents.chips if old in map(classes.spelling, chip.species)]
            new = _checked_name(new) if new or chips else ""
            if new in classes and classes.spelling(new) != old:
                raise UsageError(f"There is a species {classes.spelling(new)!r} already.")
            self._store.change(chips, lambda document, _: edits.renamed(document, old, new))
            species = [new if name == old else name for name in classes.species]
            self._store.update_settings(species=list(filter(None, species)))
        return {"name": new}

    def _draw(self, contents: Contents, edit: Edit) -> Changes:
        opened, area = self._pictures[edit.picture], edit.area()
        is_class = edit.name in contents.classes or means_ignore(edit.name)
        if not is_class and edit.action not in ("erase", "unmark"):
            raise UsageError(f"There is no species {edit.name!r} any more, so that label wasn't saved.")
        if area.is_empty:
            return {}
        left, top, right, bottom = map(math.floor, area.bounds)
        if (reach := overlap(window_between(left, top, right + 1, bottom + 1), opened.grid.whole)) is None:
            return {}
        if reach.width * reach.height > _MOST_SQUARES_AN_EDIT * contents.size_px**2:
            raise UsageError("That covers too much at once, and wasn't saved. Zoom in, and label less.")
        squares = contents.squares(opened.identity, reach)
        squares = [square for square in squares if area.intersects(shapely.box(*bounds_of(square.window)))]
        shown = self._live.model(edit.model, contents.classes)
        for square in squares:
            place = edit.picture, square.window
            if shown and (square.state == "free" or place not in self._first_seen):
                _remember(self._first_seen, place, (shown, square), _FIRST_MODELS_KEPT)
        return self._store.change(
            squares, lambda document, square: edits.drawn(document, edit, square.window), opened
        )

    def _accept(self, contents: Contents, edit: Edit) -> tuple[Changes, str | None]:
        opened, classes = self._pictures[edit.picture], contents.classes
        square = contents.square_at(opened.identity, edit.points[0])
        if square.state == "complete":
            return {}, None
        window = square.window
        # A mark just over the edge may stand for a bloom that is mapped just inside.
        drawn = Drawn.of(contents.squares(opened.identity, grown(window, 1, opened.grid)), window, classes)
        shown = self._live.model(edit.model, classes)
        taken = None
        if edit.action == "accept" and square.state != "draft":
            if shown is None:
                raise UsageError("The map has changed since you saw that square. Look again, and accept it.")
            taken = Mapped.of(shown, opened.picture, window, classes).corrected(drawn)

        seen = None if square.state == "free" else self._first_seen.get((edit.picture, window))
        first, earlier = seen or (shown, square)
        share = None
        if (
            first
            and square.state != "draft"
            and all(name in classes for name in [*first.classes, *earlier.species])
        ):
            first_map = Mapped.of(first, opened.picture, window, classes)
            share = share_right(first_map, Drawn.of([earlier], window, classes), drawn.with_map(taken))

        def complete(document: Document, _: Square) -> Document:
            if taken:
                blooms = taken.blooms.shifted(-window.col_off, -window.row_off)
                document = edits.accepted(document, taken.areas, blooms, classes.names)
            if share is not None:
                now = dt.datetime.now(dt.UTC).isoformat(timespec="milliseconds")
                document = document | {SCORE_KEY: {"share": round(share, 3), "time": now}}
            return edits.completed(document)

        if not (changes := self._store.change([square], complete, opened)):
            return {}, "There is no imagery in this square."
        if share is None:
            return changes, "Accepted. Whatever is unlabelled in this square now counts as ground."
        if taken and not seen:
            return changes, "Accepted as it was. If you see a mistake in it, just mend it."
        return changes, f"Accepted. The map of this square was {share:.0%} right before you corrected it."

    def _revert(self, contents: Contents, target: str) -> Changes:
        if (changes := self._changes.get(target)) is None:
            raise UsageError("That edit is too old to undo. Erase it instead.")
        of_chip = {chip: changes[chip.png] for chip in contents.chips if chip.png in changes}
        return self._store.change(of_chip, lambda document, chip: of_chip[chip].reverted(document))


def _remember(recent: dict[Any, Any], key: object, value: object, most: int) -> None:
    recent[key] = value
    if len(recent) > most:
        del recent[next(iter(recent))]


def _checked_name(typed: str) -> str:
    name = " ".join(typed.split())
    if not name_key(name):
        raise UsageError("Type the species' name.")
    if means_ground(name) or means_ignore(name) or name_key(name) in ("unsure", "other"):
        raise UsageError(f"forage keeps the name {name!r} for itself. Choose another.")
    return name
