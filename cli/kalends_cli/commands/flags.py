"""How commands declare flags: in groups that several share, and with an environment variable each.

A group is a function or a dataclass whose parameters are flags. A command takes all of them through
one parameter, and receives what the group builds from their values:

    def _window(since: Since = None, until: Until = None) -> Window: ...

    def report(*, window: Annotated[Window, FlagGroup(_window)]) -> None: ...
"""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, get_args

import typer
from typer.core import TyperCommand, TyperOption

from kalends_cli.addresses import Address
from kalends_cli.terminal import interruption


class EnvironmentCommand(TyperCommand):
    """A command each of whose flags can also come from the variable `KALENDS_<FLAG>`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for option in self.params:
            if isinstance(option, TyperOption):
                flag = option.opts[0].removeprefix("--")
                option.envvar = "KALENDS_" + flag.replace("-", "_").upper()
                option.show_envvar = False


class InterruptibleCommand(EnvironmentCommand):
    """A command that a signal cuts short, unlike a node, for which a signal is the ordinary end."""

    def invoke(self, ctx: Any) -> Any:
        interruption.raise_on_signals()
        return super().invoke(ctx)


@dataclass(frozen=True)
class FlagGroup:
    """Marks, in `Annotated`, a parameter that stands for several flags. See `expand_groups`."""

    build: Callable[..., object]
    """Makes the parameter's value. Its own parameters are the flags, or further groups."""


def expand_groups(function: Callable[..., object]) -> Callable[..., object]:
    """Returns the function as Typer must see it, with each group's flags in the group's place."""
    parameters: list[inspect.Parameter] = []
    builders: dict[str, Callable[..., object]] = {}
    for name, parameter in inspect.signature(function).parameters.items():
        match get_args(parameter.annotation):
            case (_, FlagGroup(build)):
                builders[name] = expand_groups(build)
                parameters += inspect.signature(builders[name]).parameters.values()
            case _:
                parameters.append(parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY))

    @functools.wraps(function, updated=())
    def expanded(**given: object) -> object:
        for name, build in builders.items():
            values = {flag: given.pop(flag) for flag in inspect.signature(build).parameters}
            given[name] = build(**values)
        return function(**given)

    expanded.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return expanded


def address(text: str, flag: str) -> Address:
    """Parses a flag's value as `host:port`, or reports bad usage of that flag."""
    try:
        return Address.parse(text)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=flag) from None


def items(text: str) -> list[str]:
    """Splits a flag's value at its commas, and drops blank items."""
    return [item.strip() for item in text.split(",") if item.strip()]
