"""`forage.train`: from labels to a validated model."""

import math
import os
import time
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from forage.dataset.prepare import prepare
from forage.errors import ForageError, UsageError
from forage.features.extract import WindowGrid
from forage.labels.read_labels import read_label_set
from forage.labels.sources import LabelOptions
from forage.models.base import Learner
from forage.models.model import Model
from forage.models.window.fit import Settings
from forage.models.window.learner import WindowLearner
from forage.outputs import check_writable, refuse_existing, replacing
from forage.parallel import thread_count
from forage.raster.reader import Bands, PictureLike, PictureOptions
from forage.training.cross_validation import fit_model

_BACKBONE, _MINUTES = "microsoft/resnet-18", 10
_FEWEST_STEPS = 20
_DEEP_EXTRA = ("torch", "transformers", "onnxscript", "onnxruntime")


def train(
    sources: Any,
    output: str | os.PathLike[str] | None = "model.forage",
    *,
    image: PictureLike | None = None,
    unlabelled: str | None = None,
    class_field: str | None = None,
    class_names: Sequence[str] | None = None,
    extent: Any = None,
    species: Any = None,
    bands: Bands = None,
    gsd_cm: float | None = None,
    full_scale: float | None = None,
    site: str | None = None,
    date: str | None = None,
    group: str | None = None,
    count: bool = False,
    window_px: int = 100,
    stride_px: int = 20,
    deep: bool = False,
    backbone: str | os.PathLike[str] | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    overwrite: bool = False,
) -> Model:
    """Fit a model to labelled pictures, and score it by cross-validation.

    Parameters
    ----------
    sources, image, unlabelled, class_field, class_names, extent, species, site, date
        As for `read_labels`.
    bands, gsd_cm, full_scale
        As for `map`.
    output
        Where to save the model. None keeps it in memory only.
    group
        What validation keeps whole: "block", "picture", "flight", "site", or a regular expression whose
        match in a picture's name is its group. Default: chosen from the labels, and printed.
    count
        Also count the species whose outlines are single things, such as flower heads. One that is marked
        by points or boxes on completely labelled pictures is counted anyway.
    window_px, stride_px
        The window must be a whole number of strides.
    deep
        Fine-tune a pretrained network, for species that window features can't tell apart. It needs the
        ``deep`` extra. Its curves are drawn beside the model, as ``NAME.curves.png``.
    backbone
        With `deep`: a ResNet or DINOv2, by its name on Hugging Face or its folder. Default:
        "microsoft/resnet-18".
    minutes
        With `deep`: about how long the whole call may take. Default: 10.
    steps
        With `deep`, in place of `minutes`: the number of steps, which with the seed repeats a run.
    seed
        The same labels and seed give the same window model, whatever the number of `threads`.
    threads
        Default: the CPUs given to this job. Without `deep`, more than four gain nothing.
    overwrite
        Whether to replace a file at `output`.

    Raises
    ------
    LabelError, ImageError, ModelError, OutputError
        If the labels, pictures or backbone can't be used, or the model can't be saved.
    """
    deadline = time.monotonic() + 60 * (minutes or _MINUTES)
    threads = thread_count(threads)
    grid = WindowGrid(window_px, stride_px)
    _check_deep(deep, backbone, minutes, steps, grid)
    if output is not None:
        check_writable(output)
        refuse_existing(output, overwrite)
    options = LabelOptions(
        image=image,
        unlabelled=unlabelled,
        class_field=class_field,
        class_names=class_names,
        extent=extent,
        species=species,
        site=site,
        date=date,
        picture=PictureOptions(bands, gsd_cm, full_scale),
    )
    labels = read_label_set(sources, options)
    learner = _deep_learner(backbone, steps, deadline, threads) if deep else WindowLearner(Settings(grid))
    dataset = prepare(labels, learner.context_px, group, seed, count)
    model, _ = fit_model(dataset, learner, seed, threads)
    return model if output is None else _save(model, Path(output), overwrite)


def _check_deep(
    deep: bool, backbone: object, minutes: float | None, steps: int | None, grid: WindowGrid
) -> None:
    if not deep:
        if (backbone, minutes, steps) != (None, None, None):
            raise UsageError("--backbone, --minutes and --steps are for a fine-tuned network. Add --deep.")
    elif minutes is not None and not 0 < minutes < math.inf:
        raise UsageError(f"--minutes must be above 0, not {minutes}.")
    elif steps is not None and (steps < _FEWEST_STEPS or minutes is not None):
        raise UsageError(f"--steps must be at least {_FEWEST_STEPS}, and takes the place of --minutes.")
    elif grid != WindowGrid():
        raise UsageError("With --deep, windows only rule out plain ground. Drop --window-px and --stride-px.")
    elif missing := [name for name in _DEEP_EXTRA if not find_spec(name)]:
        raise ForageError(
            f"--deep needs forage's deep extra, and there is no {', '.join(missing)}. In forage's folder, "
            f'run: pip install ".[deep]"   Or anywhere: pip install {" ".join(_DEEP_EXTRA)}'
        )


def _deep_learner(
    backbone: str | os.PathLike[str] | None, steps: int | None, deadline: float, threads: int
) -> Learner:
    from forage.models.deep.learner import DeepLearner

    return DeepLearner(os.fspath(backbone or _BACKBONE), steps, deadline, threads)


def _save(model: Model, path: Path, overwrite: bool) -> Model:
    model = model.save(path, overwrite=overwrite)
    if curves := model.illustration():
        with replacing(path.with_suffix(".curves.png")) as temporary:
            temporary.write_bytes(curves)
    return model
