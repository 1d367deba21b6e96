"""Write the manual's reference for commands, settings and Python, from the code.

python tools/docs/reference.py [FOLDER]
"""

import argparse
import dataclasses
import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import skyspeck
from skyspeck import networks
from skyspeck.cli.commands import make_parser
from skyspeck.cli.main import COMMANDS
from skyspeck.core.objects import Objects
from skyspeck.models import ModelCard
from skyspeck.networks.recipe import Recipe

REFERENCE = Path(__file__).parents[2] / "docs" / "reference"
NOTICE = "<!-- Written by tools/docs/reference.py. Change the code, and run `make reference`. -->"
MEMBERS: dict[type, Sequence[str]] = {
    skyspeck.Model: ("card", "device", "detect"),
    skyspeck.Found: (
        *("scene", "boxes", "bounds", "scores", "classes", "class_names", "names", "kind", "ids"),
        *("attributes", "counts", "shapes", "concatenate", "save", "to_geopandas", "plot"),
    ),
    skyspeck.Events: ("notes", "cancel"),
}
"""What users may rely on, in the classes whose other members serve the rest of the package."""


def prose(text: str) -> str:
    """Return a docstring's text as one line of Markdown, with bare options as code."""
    parts = " ".join(text.split()).split("`")
    parts[::2] = [re.sub(r"(?<![\w-])--[a-z][a-z-]*", r"`\g<0>`", part) for part in parts[::2]]
    return "`".join(parts)


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heads, ["---"] * len(heads), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def description(thing: Any) -> str:
    """Return a docstring's paragraphs, without its sections."""
    text = re.split(r"(?m)^\w+:\n", inspect.getdoc(thing) or "")[0]
    return "\n\n".join(map(prose, text.strip().split("\n\n")))


def entries(thing: Any, section: str) -> dict[str, str]:
    """Return the names and meanings under a docstring's `Args` or `Attributes`."""
    body = re.search(rf"(?m)^{section}:\n((?:    .*\n?)*)", inspect.getdoc(thing) or "")
    found = re.findall(r"(?m)^    (\w+): (.*(?:\n {8}.*)*)", body[1] if body else "")
    return {name: prose(text) for name, text in found}


def commands() -> Iterator[str]:
    yield "# Commands"
    yield (
        "Each is also a [Python function](python.md). Results go to stdout, and notes to stderr. "
        "See also the [exit statuses](outputs.md#exit-status)."
    )
    functions = {name: getattr(skyspeck, name) for name in COMMANDS}
    rows = [
        (f"[`{name}`](#{name})", description(each).partition("\n")[0]) for name, each in functions.items()
    ]
    yield table(["Command", "Does"], rows)
    for name, function in functions.items():
        parser = make_parser(function)
        yield f"## {name}"
        yield f"```text\n{parser.format_usage().removeprefix('usage: ')}```"
        yield description(function)
        yield table(
            ["Argument", "Meaning"], [option(each) for each in parser._actions if each.dest != "help"]
        )


def option(action: argparse.Action) -> tuple[str, str]:
    """Return an argument as it is typed, and its help."""
    value = "" if action.nargs == 0 else action.dest.upper()
    typed = f"{', '.join(action.option_strings)} {value}".strip()
    meaning = re.sub(r"\[default: (.*)\]", r"Default: `\1`.", (action.help or "").replace("%%", "%"))
    return f"`{typed}`", prose(meaning) + choices(action.choices or (), meaning)


def choices(values: Iterable[Any], meaning: str) -> str:
    """Return a sentence that lists the values, unless `meaning` names them all."""
    if all(str(value) in meaning for value in values):
        return ""
    return f" One of {', '.join(f'`{value}`' for value in values)}."


def settings() -> Iterator[str]:
    yield "# Settings"
    yield (
        "Give these to `train` as `--set KEY=VALUE`, or in a TOML file as `--recipe FILE`. Sizes are in "
        "[working pixels](../glossary.md). `skyspeck info ARCH --recipe NAME` "
        "prints a named recipe's values."
    )
    recipes = {arch: networks.make_recipe(arch) for arch in networks.ARCHITECTURES}
    yield "## Every architecture"
    yield settings_table(Recipe.model_fields, recipes)
    for kind in dict.fromkeys(map(type, recipes.values())):
        own = {arch: recipe for arch, recipe in recipes.items() if type(recipe) is kind}
        *others, last = own
        yield f"## {', '.join(others)} and {last}" if others else f"## {last}"
        yield settings_table(
            {k: v for k, v in kind.model_fields.items() if k not in Recipe.model_fields}, own
        )


def settings_table(fields: dict[str, Any], recipes: dict[str, Recipe]) -> str:
    """Return a row for each field, with the first recipe's default and those of the others that differ."""
    values = {arch: recipe.model_dump(mode="json") for arch, recipe in recipes.items()}
    rows = []
    for key, field in fields.items():
        users: dict[str, list[str]] = {}
        for arch, own in values.items():
            text = str(own[key]).lower() if isinstance(own[key], bool) else own[key]
            users.setdefault("unset" if text is None else f"`{text}`", []).append(arch)
        first, *others = users
        default = "; ".join([first, *(f"{each} for {' and '.join(users[each])}" for each in others)])
        allowed = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        meaning = prose(field.description or "")
        rows.append((f"`{key}`", default, meaning + choices(allowed, meaning)))
    return table(["Setting", "Default", "Meaning"], rows)


def python() -> Iterator[str]:
    yield "# Python"
    yield (
        "[Use it from Python](../how-to/python.md) has examples, and the objects that can stand for files. "
        "A result's `summary()` is what `--json` prints."
    )
    yield "## Functions"
    for function in [skyspeck.load, *(getattr(skyspeck, name) for name in COMMANDS)]:
        name = function.__name__
        yield f"### {name}"
        yield f"`skyspeck.{call(function)}`"
        yield description(function)
        if name in COMMANDS:
            yield f"It takes [the command's arguments](commands.md#{name}). {returns(function)}"
        else:
            yield from [returns(function), *arguments(function)]
    yield "## Classes"
    results = [kind for name in COMMANDS for kind in result_types(getattr(skyspeck, name))]
    exported = [each for name in skyspeck.__all__ if isinstance(each := getattr(skyspeck, name), type)]
    for kind in dict.fromkeys([*MEMBERS, *results, ModelCard, *exported]):
        yield from [f"### {kind.__name__} class", description(kind), *arguments(kind)]
        yield from members(kind)


def result_types(function: Callable[..., Any]) -> tuple[type, ...]:
    """Return the types that a function returns, which may be written as text to be imported late."""
    hint = inspect.signature(function).return_annotation
    hint = eval(hint, inspect.unwrap(function).__globals__) if isinstance(hint, str) else hint
    return get_args(hint) or (hint,)


def returns(function: Callable[..., Any]) -> str:
    links = [f"[`{kind.__name__}`](#{kind.__name__.lower()}-class)" for kind in result_types(function)]
    return f"It returns {' or '.join(links)}."


def call(function: Callable[..., Any]) -> str:
    """Return a function's name and parameters, without their types."""
    given = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in given if each.name != "self"]
    return f"{function.__name__}{inspect.Signature(bare)}"


def arguments(thing: Any) -> list[str]:
    rows = [(f"`{name}`", text) for name, text in entries(thing, "Args").items()]
    return [table(["Argument", "Meaning"], rows)] if rows else []


def members(kind: type) -> list[str]:
    """Return a table of a class's attributes, properties and methods, and a line of those not described."""
    described = (entries(Objects, "Attributes") if kind is skyspeck.Found else {}) | entries(
        kind, "Attributes"
    )
    fields = [each.name for each in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    own = [] if kind is ModelCard else [name for name in vars(kind) if name not in ("summary", "with_splits")]
    bare, rows = [], []
    for name in MEMBERS.get(kind) or dict.fromkeys([*fields, *described, *own]):
        member = inspect.getattr_static(kind, name, None)
        if name.startswith("_"):
            continue
        if name in described:
            rows.append((f"`{name}`", described[name]))
        elif isinstance(member, property):
            rows.append((f"`{name}`", description(member).replace("\n\n", " ")))
        elif inspect.isfunction(member) or isinstance(member, classmethod):
            method = getattr(kind, name)
            rows.append((f"`{call(method)}`", description(method).replace("\n\n", " ")))
        else:
            bare.append(f"`{name}`")
    return [f"It has {', '.join(bare)}." if bare else "", table(["Member", "Is"], rows) if rows else ""]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=REFERENCE)
    write(parser.parse_args().folder)


def write(folder: Path) -> None:
    """Write commands.md, settings.md and python.md."""
    for page in (commands, settings, python):
        title, *blocks = page()
        text = "\n\n".join([title, NOTICE, *filter(None, blocks)])
        (folder / f"{page.__name__}.md").write_text(text + "\n", encoding="utf-8", newline="\n")


if __name__ == "__main__":
    main()
