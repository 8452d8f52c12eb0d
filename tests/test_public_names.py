"""The command line, the Python functions and the manual have the same names."""

import inspect
import os
import re
import typing
from pathlib import Path

import pytest
import typer

import forage
from forage.cli import app
from tests.ecology.scenes import write_map

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/reference/python.md").read_text("utf-8")
COMMANDS = typer.main.get_command(app).commands
FUNCTIONS = {name: each for name in forage.__all__ if inspect.isfunction(each := getattr(forage, name))}


def rows(first_cell):
    return re.findall(rf"^\| {first_cell}[^|]*\|([^|]*)\|", PAGE, re.M)


def quoted(text):
    return set(re.findall(r"`(\w+)`", text))


def test_the_manual_lists_each_function_with_its_arguments():
    groups = {name: quoted(cell) for name, cell in rows(r"\[\*(\w+)\*")}
    listed = {
        name: (
            first.split(", "),
            quoted(cell).union(*(groups[each] for each in re.findall(r"\*(\w+)\*", cell))),
        )
        for name, first, cell in rows(r"`(\w+)\((.*?)\)`")
    }
    actual = {}
    for name, function in FUNCTIONS.items():
        arguments = inspect.getfullargspec(function)
        actual[name] = arguments.args, set(arguments.kwonlyargs)
    assert listed == actual
    assert set(re.findall(r"`forage\.([A-Z]\w+)`", PAGE)) == set(forage.__all__) - set(FUNCTIONS)


def test_each_result_has_the_attributes_that_the_manual_lists():
    returned = [function.__annotations__["return"] for function in FUNCTIONS.values()]
    results = {kind.__name__: kind for each in returned for kind in typing.get_args(each) or [each]}
    listed = {name: quoted(cell) for name, cell in rows(r"([A-Z]\w+) ") if quoted(cell)}
    assert set(listed) == set(results) - {"MapBatch", "Results"}
    for name, attributes in listed.items():
        assert attributes <= {*dir(results[name]), *results[name].__dataclass_fields__}, name


@pytest.mark.parametrize("verb", sorted(set(COMMANDS) - {"info", "demo"}))
def test_an_option_is_the_argument_of_the_same_name_and_default(verb):
    arguments = dict(inspect.signature(FUNCTIONS[verb]).parameters)
    arguments.pop("class_names", None)  # Of arrays, which only Python has.
    options = {option.name: option for option in COMMANDS[verb].params if option.name != "as_json"}
    assert set(options) == set(arguments)
    for name, option in options.items():
        if option.param_type_name == "option":
            assert "--" + name.replace("_", "-") in option.opts
        if not (option.required or option.multiple):
            default = os.fspath(option.default) if isinstance(option.default, Path) else option.default
            if (verb, name) == ("label", "browser"):  # A notebook shows the app itself.
                default = not default
            assert default == arguments[name].default, name


def test_the_manual_and_the_messages_name_only_flags_that_exist():
    flags = {flag for each in COMMANDS.values() for option in each.params for flag in option.opts}
    flags |= {"--no-overlays", "--no-browser", "--help", "--version"}
    of_other_programs = re.compile(r"labelme|benchmarks/|SBATCH|pip |pyproj sync|--lifetime|--labels|--cases")
    unknown = [
        f"{path.name}: {flag}"
        for path in (ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("forage/**/*.py"))
        for line in path.read_text("utf-8").splitlines()
        if not of_other_programs.search(line)
        for flag in re.findall(r"(?<![\w-])--[a-z][a-z0-9-]+", line)
        if flag not in flags
    ]
    assert not unknown


@pytest.mark.parametrize("verb", [forage.patches, forage.sample, forage.view])
def test_no_output_is_refused_where_the_result_is_its_files(verb, tmp_path):
    species_map = write_map(tmp_path / "a.species.tif", [[1, 0]])
    with pytest.raises(forage.ForageError, match="would write nothing"):
        verb(species_map, None)
    assert list(tmp_path.iterdir()) == [species_map]


def test_a_folder_stands_for_its_only_map_and_an_output_may_be_named_after_it(tmp_path):
    first = write_map(tmp_path / "a.species.tif", [[1, 0]])
    assert forage.view(tmp_path, "{map}.sent.html").path == tmp_path / "a.sent.html"
    write_map(tmp_path / "b.species.tif", [[1, 0]])
    with pytest.raises(forage.ForageError, match=f"holds 2 maps. Name one, such as {re.escape(str(first))}"):
        forage.open_map(tmp_path)
