"""The options of every command that trains."""

from pathlib import Path
from typing import Annotated

import typer

Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a study's setting. Repeatable."),
]
Out = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR",
        show_default="a folder in results/",
        help="The result folder. Repeating a command with the same one resumes it.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print summary.json alone.")]
Threads = Annotated[
    int | None,
    typer.Option(min=1, show_default="all", help="The most cores to use; 1 means one process."),
]
Ray = Annotated[
    str | None,
    typer.Option(metavar="auto|ADDRESS", help="Spread the trials over a Ray cluster."),
]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Check the study, and estimate its runs, time and memory.")
]
TensorBoard = Annotated[
    bool, typer.Option("--tensorboard", help="Log each trial's curves in DIR/trials/tensorboard.")
]


def result_folder(out: Path | None, source: Path) -> Path:
    return out or Path("results") / (source.resolve().stem or "study")
