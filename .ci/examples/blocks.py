"""The shell and Python blocks of a page, and how each is run."""

import ast
import inspect
import re
import shlex
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import typer
from markdown_it import MarkdownIt
from site_folder import CHIP_PX, ROOT, answer_check_points, label_chips

import forage
from forage import cli

# These need a cluster, or minutes of training. They are checked against the real options, and not run.
_ONLY_PARSED = re.compile(r"scheduler|#SBATCH|#\$ |--deep|deep=True")
_COMMAND = re.compile(r"^(\$ )?forage ", re.M)
_SCRIPT = re.compile(r"^(\$ )?(scripts/|\.ci/|python benchmarks/)", re.M)
# A block that makes one of these starts without it.
_PRODUCTS = {"chips": "chips", "train": "*.forage", "sample": "maps/*.sample checks"}


@dataclass(frozen=True)
class Block:
    place: str
    text: str
    is_python: bool

    def run(self) -> str:
        """Raise if the example is stale. Otherwise say whether it ran or was only checked."""
        for_real = not _ONLY_PARSED.search(self.text)
        for verb, patterns in _PRODUCTS.items():
            if re.search(rf"forage[ .]{verb}\b", self.text) and "overwrite" not in self.text:
                for path in chain.from_iterable(map(Path().glob, patterns.split())):
                    shutil.rmtree(path) if path.is_dir() else path.unlink()
        if not self.is_python:
            for line in self.text.replace("\\\n", "").splitlines():
                _shell(shlex.split(line.removeprefix("$ "), comments=True), for_real)
        elif for_real:
            exec(compile(self.text, self.place, "exec"), {"forage": forage})
        else:
            _bind_calls(self.text)
        return "ran" if for_real and (self.is_python or _COMMAND.search(self.text)) else "checked"


def blocks_of(page: Path) -> Iterator[Block]:
    """Python blocks, and blocks of any other kind with a line that runs forage or a script of the project."""
    for token in MarkdownIt().parse(page.read_text("utf-8")):
        if token.type in ("fence", "code_block"):
            is_python = token.info == "python"
            if is_python or _COMMAND.search(token.content) or _SCRIPT.search(token.content):
                yield Block(f"{page.parent.name}/{page.name}:{token.map[0] + 1}", token.content, is_python)


def _shell(words: list[str], for_real: bool) -> None:
    match words:
        case ["forage", verb, *arguments] if not for_real or verb == "label":  # which waits for a person
            typer.main.get_command(cli.app).commands[verb].make_context(verb, arguments)
        case ["forage", "chips", *arguments]:
            _forage("chips", "--size-px", str(CHIP_PX), *arguments)
        case ["forage", "sample", *arguments]:
            _forage("sample", *arguments)
            answer_check_points()
        case ["forage", *arguments]:
            _forage(*arguments)
        case ["labelme", folder, *_] if for_real:
            label_chips(Path(folder))
        case ["python", script, *_] | [script, *_] if "/" in script:
            assert (ROOT / script).exists(), f"there is no {script}"


def _forage(*arguments: str) -> None:
    try:
        cli.main(list(arguments))
    except SystemExit as stop:
        assert stop.code == 0, f"forage {shlex.join(arguments)} exited with {stop.code}"


def _bind_calls(source: str) -> None:
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Call(ast.Attribute(ast.Name("forage"), verb), arguments, keywords):
                inspect.signature(getattr(forage, verb)).bind(
                    *arguments, **{each.arg: 0 for each in keywords}
                )
