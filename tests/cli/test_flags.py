from dataclasses import dataclass
from typing import Annotated

import typer
from typer.testing import CliRunner

from kalends_cli.commands.flags import EnvironmentCommand, FlagGroup, expand_groups


@dataclass(frozen=True)
class Window:
    since: Annotated[int, typer.Option()] = 0
    until: Annotated[int, typer.Option()] = 9


def selection(
    *, site: Annotated[str, typer.Option()] = "all", window: Annotated[Window, FlagGroup(Window)]
):
    return site, window


def report(
    table: str,
    *,
    chosen: Annotated[tuple, FlagGroup(selection)],
    limit: Annotated[int, typer.Option()] = 5,
):
    print(table, *chosen, limit)


def invoke(*arguments, **environment):
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    app.command(cls=EnvironmentCommand)(expand_groups(report))
    return CliRunner().invoke(app, arguments, env=environment).output


def test_a_group_is_built_from_flags_the_environment_and_defaults():
    said = invoke("meter", "--since", "3", KALENDS_SINCE="1", KALENDS_SITE="north")
    assert said == "meter north Window(since=3, until=9) 5\n"


def test_help_lists_a_groups_flags_in_the_groups_place():
    flags = [word for word in invoke("--help").split() if word.startswith("--")]
    assert flags == ["--site", "--since", "--until", "--limit", "--help"]
