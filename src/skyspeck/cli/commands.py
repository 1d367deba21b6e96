"""A public function as a command: its signature gives the options, and its docstring the help."""

import inspect
import json
import math
import typing
from collections.abc import Callable, Sequence
from types import NoneType, UnionType
from typing import Annotated, Any

from cyclopts import Parameter, Token

_JSON = Annotated[bool, Parameter(name="--json", help="Print the result as one JSON object.")]


def as_command(function: Callable[..., Any]) -> Callable[..., int]:
    """The command prints the function's result, and returns its `exit_status` if it has one."""

    def command(*arguments: Any, as_json: bool = False, **options: Any) -> int:
        result = function(*arguments, **options)
        print(json.dumps(_without_nan(result.summary())) if as_json else result)
        return getattr(result, "exit_status", 0)

    parameters = [_as_option(parameter) for parameter in inspect.signature(function).parameters.values()]
    parameters.append(
        inspect.Parameter("as_json", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=_JSON)
    )
    command.__name__, command.__doc__ = function.__name__, function.__doc__
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return command


def _as_option(parameter: inspect.Parameter) -> inspect.Parameter:
    """The first argument is typed bare, and the rest are options. A path is text, and one-or-many is many."""
    hint, name = parameter.annotation, parameter.name
    members = typing.get_args(hint) if typing.get_origin(hint) in (UnionType, typing.Union) else (hint,)
    many = next((member for member in members if typing.get_origin(member) is Sequence), None)
    item = typing.get_args(many)[0] if many else next(member for member in members if member is not NoneType)
    item = item if item in (int, float, bool) or typing.get_origin(item) is typing.Literal else str
    settings: dict[str, Any] = {"converter": _numbers} if many and item in (int, float) else {}
    if name == "output":
        settings["name"] = ["--output", "-o"]
    if name == "aoi":
        settings["allow_leading_hyphen"] = True  # A box in the western hemisphere starts with a minus.
    parsed: Any = list[item] if many else item  # type: ignore[valid-type]
    if parameter.default is None:
        parsed |= None  # Once pydantic is imported, cyclopts checks defaults against their types too.
    bare = parameter.kind is not parameter.KEYWORD_ONLY and name != "output"
    return parameter.replace(
        kind=parameter.POSITIONAL_ONLY if bare else parameter.KEYWORD_ONLY,
        annotation=Annotated[parsed, Parameter(**settings)],
    )


def _numbers(hint: Any, tokens: Sequence[Token]) -> list[Any]:
    """Numbers with commas between them, as in `--bands 4,1,2`."""
    listed = next((member for member in typing.get_args(hint) if typing.get_origin(member) is list), hint)
    (number,) = typing.get_args(listed)
    try:
        return [number(part) for token in tokens for part in token.value.replace(",", " ").split()]
    except ValueError:
        raise ValueError("Give numbers with commas between them, such as 1,2,3.") from None


def _without_nan(value: Any) -> Any:
    """JSON has null, and no NaN."""
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
