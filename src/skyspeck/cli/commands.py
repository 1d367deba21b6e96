"""A public function as a command: its signature gives the options, and its docstring the help.

This stands on argparse, since importing a richer parser takes a tenth of the time of a short command.
"""

import argparse
import inspect
import json
import re
import sys
import typing
from collections.abc import Callable, Sequence
from functools import partial
from types import NoneType
from typing import Any, NoReturn

from skyspeck.api.arguments import union_members
from skyspeck.core.errors import SkyspeckError
from skyspeck.core.events import call_scope, current_events

_NEGATIVE_NUMBER = re.compile(r"-\.?\d")


class UsageError(SkyspeckError):
    """A command line that can't be parsed."""


class _Parser(argparse.ArgumentParser):
    """A parser that raises its errors, and takes no abbreviation, whose meaning a new option could change."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=_Paragraphs, **settings)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}.\nSee `{self.prog} --help`.")


class _Paragraphs(argparse.HelpFormatter):
    def _fill_text(self, text: str, width: int, indent: str) -> str:
        fill = super()._fill_text
        return "\n\n".join(fill(paragraph, width, indent) for paragraph in text.split("\n\n"))


class _Once(argparse.Action):
    """Refuses a repeated option, whose second value argparse would let replace the first."""

    def __call__(self, parser: Any, given: Any, value: Any, option: str | None = None) -> None:
        if hasattr(given, self.dest):
            parser.error(f"{option} is given twice, and takes one value")
        setattr(given, self.dest, value)


def run_command(function: Callable[..., Any], arguments: Sequence[str]) -> int:
    """Call the function and print its result. The exit status is the result's `exit_status`, or 0."""
    options = _parsed(function, arguments)
    as_json = options.pop("json", False)
    events = current_events()
    if options.pop("progress", False):
        events.on_progress = _progress_printer()
    with events, call_scope():  # Messages keep their flags, which a call from Python turns into keywords.
        result = function(**options)
    print(_strict_json(result.summary()) if as_json else result, flush=True)
    if hasattr(result, "wait"):  # A server goes on after it has said where it is.
        result.wait()
    return getattr(result, "exit_status", 0)


def _progress_printer() -> Callable[[str, float], None]:
    """Return an `on_progress` that prints a line of JSON whenever the stage or the whole percent changes."""
    last = ""

    def show(stage: str, share: float) -> None:
        nonlocal last
        if (line := json.dumps({"stage": stage, "percent": round(100 * share)})) != last:
            last = line
            sys.stderr.write(f"{line}\n")  # One write, so that another thread's note can't split it.

    return show


def make_parser(function: Callable[..., Any]) -> _Parser:
    """Build a function's parser: its first argument and `after` are positional, and the rest are options."""
    description, _, listed = (inspect.getdoc(function) or "").partition("\n\nArgs:\n")
    helps = dict(re.findall(r"(?m)^    (\w+): (.*(?:\n {8}.*)*)", listed))
    parser = _Parser(
        prog=f"skyspeck {function.__name__}", description=description, argument_default=argparse.SUPPRESS
    )
    usage = []
    for place, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        settings, many = _reading(parameter.annotation)
        # In Python, `detect` can return its objects without an output.
        required = parameter.default is parameter.empty or (name == "output" and parameter.default is None)
        unstated = required or parameter.default is None or parameter.default is False
        text = helps.get(name, "") + ("" if unstated else f" [default: {parameter.default}]")
        settings["help"] = text.replace("%", "%%")
        if place == 0 or name == "after":
            count = ("+" if required else "*") if many else None if required else "?"
            parser.add_argument(name, nargs=count, metavar=name.upper(), **settings)
            shown = name.upper() + "..." * many
            usage.append(shown if required else f"[{shown}]")
            continue
        flags = ["-o"] * (name == "output") + [_flag(name)]
        if many:
            settings |= {"action": "extend", "type": partial(_values, settings["type"])}
        settings.setdefault("action", _Once)
        parser.add_argument(*flags, required=required, **settings)
        usage += [f"{flags[0]} {name.upper()}"] * required
    parser.add_argument("--json", action="store_true", help="Print the result as one JSON object.")
    parser.add_argument(
        "--progress", action="store_true", help="Print progress on stderr as JSON lines: stage and percent."
    )
    parser.usage = " ".join(["%(prog)s", *usage, "[OPTIONS]"])
    return parser


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _reading(hint: Any) -> tuple[dict[str, Any], bool]:
    """Return argparse's settings for one value of a type, and whether there may be many. A path is text."""
    members = union_members(hint)
    many = next((member for member in members if typing.get_origin(member) is Sequence), None)
    item = typing.get_args(many)[0] if many else next(member for member in members if member is not NoneType)
    if item is bool:
        return {"action": "store_true"}, False
    if typing.get_origin(item) is typing.Literal:
        return {"choices": typing.get_args(item)}, False
    return {"type": item if item in (int, float) else str}, bool(many)


def _values(kind: type, text: str) -> list[Any]:
    """Parse an option's text as one string, or as numbers with commas between them, as in `--bands 4,1,2`."""
    try:
        return [text] if kind is str else [kind(part) for part in text.replace(",", " ").split()]
    except ValueError:
        raise argparse.ArgumentTypeError("give numbers with commas between them, such as 1,2,3") from None


def _parsed(function: Callable[..., Any], arguments: Sequence[str]) -> dict[str, Any]:
    """Parse arguments to keywords. Options may come first, and a value may be negative, as a longitude is."""
    parser = make_parser(function)
    joined: list[str] = []
    for argument in arguments:
        if _NEGATIVE_NUMBER.match(argument) and joined and re.fullmatch(r"--[\w-]+", joined[-1]):
            argument = f"{joined.pop()}={argument}"
        joined.append(argument)
    # Python 3.11 loses a "--" that comes before every bare argument, when it lets options stand among them.
    parse = parser.parse_known_args if "--" in joined else parser.parse_known_intermixed_args
    given, unknown = parse(joined)
    if unknown and unknown[0].startswith("-"):
        _, *names = *inspect.signature(function).parameters, "json", "progress"
        parser.error(unknown_word("option", unknown[0].partition("=")[0], [*map(_flag, names)]))
    if unknown:
        parser.error(f"{unknown[0]} is one argument too many. Repeat an option to give it several values")
    return vars(given)


def unknown_word(kind: str, word: str, known: Sequence[str]) -> str:
    """Return an error message for an unknown command or option, with the nearest known one."""
    from difflib import get_close_matches

    nearest = "".join(f". The nearest is {match}" for match in get_close_matches(word, known, 1))
    return f"Unknown {kind} {word}{nearest}"


def _strict_json(value: Any) -> str:
    """Return a value as JSON, with null for NaN and infinity, which only Python's dialect has."""
    return json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None))
