from pathlib import Path
from typing import Annotated

from typer import Argument

from forage.cli import options


def command(
    folder: Annotated[Path, Argument(metavar="DIR", help="A new folder for it all.")] = Path("forage-demo"),
    seed: options.Seed = 0,
    as_json: options.AsJson = False,
) -> None:
    """Train, map and compare on a synthetic meadow."""
    from forage.synthetic.demo import run_demo

    options.show(run_demo(folder, seed=seed), as_json)
