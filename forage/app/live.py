"""A model that follows the labels: refitted in a thread of its own, so that nothing waits for it."""

import logging
import secrets
import threading
from collections.abc import Callable
from importlib import import_module

from forage.classes import ClassList
from forage.errors import ForageError
from forage.labels.label_set import LabelSet
from forage.models.model import Model
from forage.progress import quietly

log = logging.getLogger(__name__)

_MODELS_KEPT = 12
"""A page names the model whose map it shows, which may be a few refits old."""
_IDLE_S = 2
"""The pause in labelling after which further rounds are run on the same labels. An edit waits for one."""
_SLOW_MODULES = ("forage.labelling.chips", "forage.training.live")
_importing = threading.Lock()


def import_slow_modules() -> None:
    """The first view doesn't wait for these. Two threads that imported them at once could deadlock."""
    with _importing:
        for name in _SLOW_MODULES:
            import_module(name)


class LiveModel:
    """The newest model, and some before it, each under a version.

    Attributes
    ----------
    version
        The newest model's. None until there is one.
    hint
        Why the last refit gave no model.
    is_improving
        Whether more rounds are to come on the same labels.
    """

    def __init__(self, read_labels: Callable[[], LabelSet], given: Model | None, labels_version: str) -> None:
        """A `given` model stands until the labels change from `labels_version`."""
        self.version: str | None = None
        self.hint: str | None = None
        self.is_improving = False
        self._read_labels = read_labels
        self._models: dict[str, Model] = {}
        self._wanted = self._fitted = labels_version if given else None
        self._is_closed = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._run, name="forage-refit", daemon=True)
        if given:
            self._keep(given)

    def model(self, version: str | None, classes: ClassList) -> Model | None:
        """None also if it has a species that has since been renamed or removed."""
        with self._changed:
            if model := self._models.pop(version or "", None):
                self._models[version or ""] = model  # One that is in use is the last to go.
        return model if model and all(name in classes for name in model.classes) else None

    def is_behind(self, labels_version: str) -> bool:
        return self._fitted != labels_version

    def follow(self, labels_version: str) -> None:
        """Refit if the labels have changed. Changes made during one refit all go into the next."""
        with self._changed:
            self._wanted = labels_version
            self._changed.notify()
            if self._thread.ident is None:
                self._thread.start()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()

    def _run(self) -> None:
        import_slow_modules()
        from forage.training.live import LiveFit

        fit = LiveFit(self._models.get(self.version or ""))
        while True:
            with self._changed:
                self._changed.wait_for(
                    lambda: self._is_closed or self._wanted != self._fitted,
                    timeout=_IDLE_S if self.is_improving else None,
                )
                if self._is_closed:
                    return
                wanted = self._wanted
            try:
                with quietly():
                    model = fit.refit(self._read_labels())
                self._keep(model)
                self.hint = None
            except (ForageError, OSError) as error:
                self.hint = str(error)
            except Exception:
                # The labels are safe, and the next edit may well fit.
                log.exception("The model couldn't be refitted.")
                self.hint = "The model couldn't be refitted: see forage's terminal. Your labels are saved."
            self.is_improving = not (self.hint or fit.is_settled)
            self._fitted = wanted

    def _keep(self, model: Model) -> None:
        version = secrets.token_hex(6)
        with self._changed:
            self._models = dict([*self._models.items(), (version, model)][-_MODELS_KEPT:])
        self.version = version
