"""Maps of flower species from drone orthomosaics.

Names are imported on first use, so that ``import forage`` and ``forage --help`` are instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from forage.progress import report_by_default

__version__ = "0.2.0"

report_by_default()

if TYPE_CHECKING:
    from forage.app.launch import label as label
    from forage.diagnostics.audit import audit as audit
    from forage.diagnostics.explain import explain as explain
    from forage.ecology.patches import patches as patches
    from forage.ecology.summarize import summarize as summarize
    from forage.errors import ForageError as ForageError
    from forage.estimation.estimate import estimate as estimate
    from forage.estimation.sample import sample as sample
    from forage.evaluation.compare import compare as compare
    from forage.features.window_features import window_features as window_features
    from forage.labelling.chips import chips as chips
    from forage.labels.read_labels import read_labels as read_labels
    from forage.mapping.batch import IncompleteBatch as IncompleteBatch
    from forage.mapping.map import map as map
    from forage.mapping.species_map import open_map as open_map
    from forage.models.model import load_model as load_model
    from forage.training.train import train as train
    from forage.viewer import view as view

_HOMES = {
    "ForageError": "errors",
    "IncompleteBatch": "mapping.batch",
    "audit": "diagnostics.audit",
    "chips": "labelling.chips",
    "compare": "evaluation.compare",
    "estimate": "estimation.estimate",
    "explain": "diagnostics.explain",
    "label": "app.launch",
    "load_model": "models.model",
    "map": "mapping.map",
    "open_map": "mapping.species_map",
    "patches": "ecology.patches",
    "read_labels": "labels.read_labels",
    "sample": "estimation.sample",
    "summarize": "ecology.summarize",
    "train": "training.train",
    "view": "viewer",
    "window_features": "features.window_features",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'forage' has no attribute {name!r}")
    return getattr(import_module(f"forage.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
