"""The options of every command that reads a table, in groups that a command takes whole."""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from typing import Annotated, Any

import typer

_role = partial(typer.Option, metavar="COL", show_default=False, rich_help_panel="Table columns")
_hint = partial(typer.Option, show_default=False, rich_help_panel="If the table is ambiguous")

_ROLES = {
    "client": (str, _role(help="Names each row's client. In a folder, the file names by default.")),
    "target": (str, _role(help="The column to predict.")),
    "drop": (list[str], _role(help="Not a feature. Repeatable.")),
    "split": (str, _role(help="Says train, validation or test for each row.")),
    "time": (str, _role(help="Each client's latest rows become its test rows.")),
    "group": (str, _role(help="Equal values stay in one part of a client's split.")),
    "task": (str, _role(metavar="TASK", help="classification or regression; by default inferred.")),
}
_DIALECT = {
    "names": (str, _hint(metavar="A,B,C", help="Column names for a file without any.")),
    "missing": (
        list[str],
        _hint(metavar="TEXT", help="Also means missing, such as -999. Repeatable."),
    ),
    "decimal": (str, _hint(metavar="MARK", help="The decimal mark: . or ,")),
    "day_first": (bool, _hint("--day-first/--month-first", help="How to read 01/02/2024.")),
    "encoding": (str, _hint(metavar="NAME", help="Text encoding; by default detected.")),
    "sheet": (str, _hint(metavar="NAME", help="The sheet of a workbook.")),
}
_HINTS = {
    "categorical": (
        list[str],
        _hint(metavar="COL", help="Holds categories, not numbers. Repeatable."),
    ),
    "keep": (list[str], _hint(metavar="COL", help="A feature that looks like an id. Repeatable.")),
    **_DIALECT,
    "match_case": (
        bool,
        _hint("--match-case", help="Keep apart names that differ only in letter case."),
    ),
}
_CHOICES: dict[str, Any] = {
    "metric": (
        str,
        typer.Option(metavar="NAME", show_default="accuracy or rmse", help="See `fedgauge list`."),
    ),
    "min_gain": (
        float,
        typer.Option(
            metavar="GAIN",
            show_default="0",
            help="The least gain worth federating for: 0.01 is one point.",
        ),
    ),
    "seeds": (
        int,
        typer.Option(metavar="N", show_default="1", help="Repeats of the whole procedure."),
    ),
    "folds": (
        int,
        typer.Option(metavar="1-5", show_default="5, or fewer if large", help="Folds to test."),
    ),
    "algorithms": (
        str,
        typer.Option(metavar="A,B", show_default="one of each family", help="See `fedgauge list`."),
    ),
    "rounds": (
        int,
        typer.Option(metavar="N", show_default="by the data's size", help="The most rounds."),
    ),
}
_budget = partial(typer.Option, rich_help_panel="Differential privacy")
_CHOICES |= {
    "epsilon": (
        list[str],
        _budget(metavar="E,E", help="A budget for those who federate, or several. Repeatable."),
    ),
    "delta": (float, _budget(metavar="D", show_default="1e-05", help="The budget's δ.")),
    "unit": (str, _budget(metavar="row|client", show_default="row", help="What the budget hides.")),
}
_GROUPS: dict[str, dict[str, Any]] = {
    "roles": _ROLES,
    "hints": _HINTS,
    "dialect": _DIALECT,
    "choices": _CHOICES,
}

Given = dict[str, Any]
"""Those of a group's options that the user gave, as keyword arguments of `fedgauge.compare`."""


def given(**options: Any) -> Given:
    return {name: value for name, value in options.items() if value not in (None, [])}


def with_table_options(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer a group's options in place of a parameter named after the group."""
    own, shown = inspect.signature(command).parameters, []
    for parameter in own.values():
        if parameter.name not in _GROUPS:
            shown.append(parameter)
        for name, (kind, option) in _GROUPS.get(parameter.name, {}).items():
            annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
            shown.append(parameter.replace(name=name, annotation=annotation, default=None))

    @wraps(command, assigned=("__name__", "__doc__"))
    def gathered(**arguments: Any) -> None:
        if arguments["names"] is not None:
            arguments["names"] = [name.strip() for name in arguments["names"].split(",")]
        for group in own.keys() & _GROUPS:
            arguments[group] = given(**{name: arguments.pop(name) for name in _GROUPS[group]})
        command(**arguments)

    gathered.__signature__ = inspect.Signature(shown)  # type: ignore[attr-defined]
    return gathered


def as_flags(options: Given) -> list[str]:
    """The words that would give these options again."""
    words = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if isinstance(value, bool):
            words.append(flag if value else "--month-first")
        elif name == "names":
            words += [flag, ",".join(value)]
        else:
            for each in value if isinstance(value, list) else [value]:
                words += [flag, str(each)]
    return words
