"""Maps of flower species from drone orthomosaics.

Names are imported on first use, so that ``import forage`` and ``forage --help`` are instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from forage.progress import report_by_default

__version__ = "0.1.0"

report_by_default()

if TYPE_CHECKING:
    from forage.diagnostics.auditing import audit as audit
    from forage.diagnostics.explaining import explain as explain
    from forage.ecology import estimate as estimate
    from forage.ecology import patches as patches
    from forage.ecology import sample as sample
    from forage.ecology import summarize as summarize
    from forage.ecology import view as view
    from forage.errors import ForageError as ForageError
    from forage.features.table import window_features as window_features
    from forage.labelling import chips as chips
    from forage.labels import read_labels as read_labels
    from forage.mapping import IncompleteBatch as IncompleteBatch
    from forage.mapping import map as map
    from forage.mapping import open_map as open_map
    from forage.model import load_model as load_model
    from forage.scoring import compare as compare
    from forage.training import train as train

_HOMES = {
    "ForageError": "errors",
    "IncompleteBatch": "mapping",
    "audit": "diagnostics.auditing",
    "chips": "labelling",
    "compare": "scoring",
    "estimate": "ecology",
    "explain": "diagnostics.explaining",
    "load_model": "model",
    "map": "mapping",
    "open_map": "mapping",
    "patches": "ecology",
    "read_labels": "labels",
    "sample": "ecology",
    "summarize": "ecology",
    "train": "training",
    "view": "ecology",
    "window_features": "features.table",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'forage' has no attribute {name!r}")
    return getattr(import_module(f"forage.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
