"""The subcommands. Each declares its options, which are the arguments of the function of the same name."""

import json
import re
import signal
import sys
from collections.abc import Callable
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Argument, BadParameter, Option

import forage
from forage.cli import options
from forage.errors import UsageError
from forage.results import Result

Shown = TypeVar("Shown", bound=Result)
Command = Callable[..., None]

COMMANDS: list[Command] = []


def _command(*shared: str) -> Callable[[Command], Command]:
    """List a command, with ``--json`` and these of `options.SHARED`, which it takes as ``**shared``."""

    def register(command: Command) -> Command:
        *own, _ = signature(command).parameters.values()
        added = [options.SHARED[name] for name in (*shared, "as_json")]
        command.__signature__ = Signature([*own, *added])  # type: ignore[attr-defined]
        COMMANDS.append(command)
        return command

    return register


@_command(*options.FLIGHT)
def label(
    images: Annotated[
        list[Path],
        Argument(metavar="IMAGE", help="Pictures, folders or a sheet of flights. Or a sample, to check it."),
    ],
    output: Annotated[Path, Option("--output", "-o", help="Folder for the labels.")] = Path("chips"),
    model: Annotated[Path | None, Option("--model", "-m", help="Start from this model's map.")] = None,
    port: Annotated[int | None, Option(metavar="N", help="Default: the first free one from 8642.")] = None,
    browser: Annotated[bool, Option(help="Open the app in a browser.")] = True,
    size_px: Annotated[int, Option(help="Side of a square, in the mosaic's pixels.")] = 512,
    **shared: Any,
) -> None:
    """Label in a browser and watch the map appear, or answer a sample's checks."""
    app = _run(forage.label, locals())
    sys.stdout.flush()
    print("Press Ctrl+C to stop.", file=sys.stderr)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # so that a save in hand is finished
    app.wait()


@_command(*options.FLIGHT, "seed", "threads")
def chips(
    images: options.Images,
    model: Annotated[
        Path | None,
        Option("--model", "-m", help="Choose places where this model struggles, and draft their labels."),
    ] = None,
    output: Annotated[Path, Option("--output", "-o", help="Folder for the chips.")] = Path("chips"),
    count: Annotated[int, Option("--count", "-n", help="How many chips to add.")] = 20,
    size_px: Annotated[int, Option(help="Side of a chip, in the mosaic's pixels.")] = 1024,
    **shared: Any,
) -> None:
    """Cut small pictures to label in LabelMe. Earlier chips and labels are never changed."""
    _run(forage.chips, locals())


@_command(*options.LABELS, "group", "seed", "threads", "overwrite")
def train(
    sources: options.Sources,
    output: Annotated[Path, Option("--output", "-o", help="The model file.")] = Path("model.forage"),
    count: Annotated[
        bool, Option("--count", help="Also count the species whose outlines are single things.")
    ] = False,
    window_px: Annotated[int, Option(help="Side of a window in pixels.")] = 100,
    stride_px: Annotated[int, Option(help="Pixels from one window to the next.")] = 20,
    deep: Annotated[
        bool, Option("--deep", help="Fine-tune a pretrained network, for species that look alike.")
    ] = False,
    backbone: Annotated[
        str | None,
        Option(help="With --deep: a name on Hugging Face, or a folder. Default: microsoft/resnet-18."),
    ] = None,
    minutes: Annotated[float | None, Option(help="With --deep: the time to take. Default: 10.")] = None,
    steps: Annotated[
        int | None, Option(help="With --deep: the steps to take, in place of --minutes.")
    ] = None,
    **shared: Any,
) -> None:
    """Fit a model to labels, and score it on held-out labels."""
    _run(forage.train, locals())


@_command()
def info(
    model: Annotated[
        Path | None, Argument(metavar="MODEL", help="Default: ./model.forage, then $FORAGE_MODEL.")
    ] = None,
    **shared: Any,
) -> None:
    """Show what a model was trained on, and how it scored."""
    _show(forage.load_model(model), shared["as_json"])


@_command(*options.LABELS, "group", "seed", "threads", "overwrite")
def audit(
    sources: options.Sources,
    model: Annotated[
        Path | None, Option("--model", "-m", help="A model to judge. Default: models fitted to the labels.")
    ] = None,
    output: Annotated[Path, Option("--output", "-o", help="Folder for the report.")] = Path("audit"),
    count: Annotated[
        bool, Option("--count", help="Also test counts of outlined species, as in train.")
    ] = False,
    **shared: Any,
) -> None:
    """Say whether to trust a model, and which labels to look at again."""
    _run(forage.audit, locals())


@_command(*options.PICTURE, "seed", "threads", "overwrite")
def explain(
    image: Annotated[Path, Argument(metavar="IMAGE", help="A picture or mosaic.")],
    at: Annotated[
        str, Option(metavar="X,Y", help="A pixel's column and row, or a place in the picture's CRS.")
    ],
    model: options.ModelPath = None,
    output: Annotated[Path, Option("--output", "-o", help="A .png, or a folder for it.")] = Path(
        "explanations"
    ),
    units: Annotated[options.Units | None, Option(help="What --at is in, where it could be either.")] = None,
    **shared: Any,
) -> None:
    """Show why a model gives one place its class."""
    given = dict(locals())
    from forage.tables.parse import parse_pair

    try:
        place = parse_pair(at)
    except ValueError as error:
        raise UsageError(f"--at {at!r} {error}.") from error
    _run(forage.explain, given, at=place)


@_command(*options.FLIGHT, "threads", "overwrite")
def map(
    images: options.Images,
    model: options.ModelPath = None,
    output: Annotated[Path, Option("--output", "-o", help="Folder for the maps.")] = Path("maps"),
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="A Dask scheduler whose workers do the classifying.")
    ] = None,
    **shared: Any,
) -> None:
    """Map the species in pictures or mosaics."""
    try:
        _run(forage.map, locals(), images=images[0] if len(images) == 1 else images)
    except forage.IncompleteBatch as incomplete:
        _show(incomplete.batch, shared["as_json"])
        raise


@_command(*options.LABELS, "threads")
def compare(
    maps: Annotated[
        Path, Argument(metavar="MAP", help="A species map, a folder of them, or the first labeller's labels.")
    ],
    labels: Annotated[
        list[Path] | None,
        Argument(
            metavar="LABELS", help="Label files, folders or a sheet of flights. A sheet may stand alone."
        ),
    ] = None,
    output: Annotated[Path, Option("--output", "-o", help="Folder for tables and overlays.")] = Path(
        "comparison"
    ),
    other_flight: Annotated[
        bool, Option("--other-flight", help="Use labels of another date or picture, on the same grid.")
    ] = False,
    overlays: Annotated[bool, Option(help="Draw overlays, which takes longer than scoring.")] = True,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace other inputs' results, rather than using a subfolder.")
    ] = False,
    **shared: Any,
) -> None:
    """Score maps against labels, or two labellers against each other."""
    _run(forage.compare, locals(), labels=labels or None)


@_command("overwrite")
def patches(
    species_map: options.Maps,
    output: Annotated[Path, Option("--output", "-o", help="The GeoPackage.")] = Path("{map}.patches.gpkg"),
    min_area_m2: Annotated[float, Option(help="Leave out smaller patches.")] = 0,
    simplify_m: Annotated[float, Option(help="Let outlines stray this far from the pixels.")] = 0,
    **shared: Any,
) -> None:
    """Outline and measure each patch of bloom."""
    _run(forage.patches, locals())


@_command("species", "overwrite")
def summarize(
    maps: options.Maps,
    output: Annotated[Path, Option("--output", "-o", help="Folder for tables and figures.")] = Path(
        "summary"
    ),
    zones: Annotated[Path | None, Option(help="Plots, as polygons in a vector file.")] = None,
    zone_field: Annotated[str | None, Option(help="Column that names the zones.")] = None,
    group_field: Annotated[
        str | None, Option(help="Column that groups the zones, such as their treatment.")
    ] = None,
    grid_m: Annotated[float | None, Option("--grid-m", "--grid", help="Side of square cells.")] = None,
    hives: Annotated[Path | None, Option(help="Points in a vector file, or a sheet of coordinates.")] = None,
    radius_m: Annotated[
        list[str] | None,
        Option(
            "--radius-m",
            "--radius",
            metavar="METRES,...",
            help="Outer radius of each ring. Default: 250,500,1000.",
        ),
    ] = None,
    alpha_m: Annotated[
        float, Option(help="Bloom counts for less with distance from a hive: by exp(-distance / alpha).")
    ] = 500,
    habitats: Annotated[
        Path | None,
        Option(metavar="POLYGONS", help="Scale scattered photos up to these habitats, and to hives."),
    ] = None,
    habitat_field: Annotated[str | None, Option(help="Column that names the habitats.")] = None,
    traits: Annotated[
        Path | None, Option(help="Sheet of flowers per m² or per bloom, and their rewards.")
    ] = None,
    counts: Annotated[
        Path | None, Option(help="Sheet of flowers counted in plots or on marked plants.")
    ] = None,
    estimates: Annotated[
        list[Path] | None, Option(metavar="SHEET", help="Filled checks, to take out the maps' errors.")
    ] = None,
    breaks_percent: Annotated[
        str | None,
        Option(metavar="PERCENT,...", help="Upper limits of cover classes. Default: Daubenmire's."),
    ] = None,
    cover_names: Annotated[
        str | None, Option(metavar="NAME,...", help="Of the cover classes: one more than there are breaks.")
    ] = None,
    gap_percent: Annotated[
        float, Option(help="A flight with at most this % of peak supply is in a gap.")
    ] = 10,
    **shared: Any,
) -> None:
    """Add up bloom by map, plot, grid cell, habitat, hive and date."""
    _run(
        forage.summarize,
        locals(),
        radius_m=[metres for text in radius_m or ["250,500,1000"] for metres in _numbers(text, "--radius-m")],
        estimates=estimates or (),
        breaks_percent=None if breaks_percent is None else _numbers(breaks_percent, "--breaks-percent"),
        cover_names=None if cover_names is None else [name.strip() for name in cover_names.split(",")],
    )


@_command("seed", "overwrite")
def sample(
    species_map: options.Maps,
    output: Annotated[Path, Option("--output", "-o", help="Folder for the sheet.")] = Path("{map}.sample"),
    points: Annotated[
        int | None,
        Option(help="How many in all, for areas. Default: up to 600 for a map, or 2,000 for a study."),
    ] = None,
    squares: Annotated[int | None, Option(help="How many in all, for counts. Default: 40 a flight.")] = None,
    margin_percent: Annotated[float, Option(help="The ± wanted on each species' area.")] = 25,
    zones: Annotated[Path | None, Option(help="Plots that will be reported, as polygons.")] = None,
    group_field: Annotated[
        str | None, Option(help="Column that groups the zones, such as treatment.")
    ] = None,
    hives: Annotated[Path | None, Option(help="Hives that will be reported, as points or a sheet.")] = None,
    radius_m: Annotated[float, Option("--radius-m", "--radius", help="The range of each hive.")] = 1000,
    rule: Annotated[
        str | None,
        Option(metavar="petals|plants", help="What the labels cover. Default: as recorded, or else plants."),
    ] = None,
    image: options.MovedPhoto = None,
    **shared: Any,
) -> None:
    """Draw random checks, or add to them, for figures that can be published."""
    _run(forage.sample, locals())


@_command("species")
def estimate(
    sheet: Annotated[Path, Argument(metavar="SHEET", help="A sample's folder, or its sheet, filled in.")],
    sample: Annotated[Path | None, Option(help="The sample's folder, if the sheet isn't in it.")] = None,
    **shared: Any,
) -> None:
    """Turn a sample's answers into adjusted areas and counts, with 95% intervals."""
    _run(forage.estimate, locals())


@_command("overwrite")
def view(
    species_map: options.Maps,
    output: Annotated[Path, Option("--output", "-o", help="The page.")] = Path("{map}.view.html"),
    part: Annotated[
        str | None,
        Option(metavar="COLUMN,ROW,WIDTH,HEIGHT", help="Show only these pixels of the map, at full detail."),
    ] = None,
    image: options.MovedPhoto = None,
    comparison: Annotated[
        Path | None, Option(help="Folder from `forage compare`. Default: ./comparison, if it has this map.")
    ] = None,
    **shared: Any,
) -> None:
    """Make one offline page that shows a map over its photo."""
    _run(forage.view, locals())


@_command("seed")
def demo(
    folder: Annotated[Path, Argument(metavar="DIR", help="A new folder for it all.")] = Path("forage-demo"),
    **shared: Any,
) -> None:
    """Train, map and compare on a synthetic meadow."""
    from forage.synthetic.demo import run_demo

    _show(run_demo(folder, seed=shared["seed"]), shared["as_json"])


def _run(function: Callable[..., Shown], given: dict[str, Any], **parsed: Any) -> Shown:
    """Call a function with the options as they were `given`, or as `parsed`, and print its result."""
    arguments = given | given["shared"] | parsed
    del arguments["shared"]
    as_json = arguments.pop("as_json")
    result = function(**arguments)
    _show(result, as_json)
    return result


def _show(result: Result, as_json: bool) -> None:
    print(json.dumps(result.to_dict(), indent=2, allow_nan=False) if as_json else result)


def _numbers(text: str, option: str) -> list[float]:
    """Rising order is required because it shows up commas that meant something else, as in 10,000."""
    if re.match(r"\d,\d{3}\b", text):
        raise BadParameter(
            f"{text!r} may be one number or two. Write 1500, or repeat the option.", param_hint=option
        )
    try:
        numbers = [float(part) for part in text.split(",")]
    except ValueError:
        numbers = []
    if not numbers or numbers != sorted(numbers):
        raise BadParameter(f"{text!r} is not rising numbers between commas.", param_hint=option)
    return numbers
