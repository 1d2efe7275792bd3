"""Runs the commands and the code of the README and the tutorial, on fewer rows and rounds."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

import fedgauge as fg
from fedgauge.cli import app

ROOT = Path(__file__).parents[2]
README, TUTORIAL = ((ROOT / name).read_text("utf-8") for name in ("README.md", "docs/tutorial.md"))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page, re.DOTALL | re.MULTILINE)


def commands(page):
    """Each with the output that the page shows for it."""
    steps = re.split(r"^\$ ", "".join(blocks(page, "console")), flags=re.MULTILINE)[1:]
    return dict(step.split("\n", 1) for step in steps)


def run(command, capsys):
    program, *arguments = shlex.split(command)
    if program == "python":
        runpy.run_path(str(ROOT / arguments[0]), run_name="__main__")
        return capsys.readouterr().out
    if program == "head":
        return "".join(Path(arguments[1]).read_text().splitlines(True)[: -int(arguments[0])])
    assert program == "fedgauge"
    if arguments[0] == "compare":
        table = Path(arguments[1])
        table.write_text("".join(table.read_text().splitlines(True)[:136]))  # Three clinics.
        arguments += ["--rounds", "1", "--algorithms", "fedavg", "--threads", "1"]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_the_tutorial_can_be_followed(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for command, shown in commands(TUTORIAL).items():
        printed = run(command, capsys)
        if command.startswith("fedgauge predict"):  # Its numbers depend on the training.
            assert shown.splitlines()[1] in printed
            assert len(printed.splitlines()) == len(shown.splitlines())
        else:
            if command.startswith("fedgauge compare"):  # So does its verdict, but not its notes.
                (shown,) = (each for each in blocks(TUTORIAL, "text") if each.startswith("Note"))
            assert " ".join(shown.split()) in " ".join(printed.split())
    assert Path("results/clinics/report.html").is_file()
    (code,) = blocks(TUTORIAL, "python")
    with pytest.warns(fg.FedgaugeWarning, match="clinic-41"):
        exec(code, {})
    assert "clinic-03" in capsys.readouterr().out


def test_the_readme_shows_the_tutorials_commands_and_verdict():
    assert commands(README).items() <= commands(TUTORIAL).items()


def test_the_readmes_python_runs(monkeypatch):
    def shortened(function, **short):
        return lambda *arguments, **options: function(*arguments, **(options | short))

    monkeypatch.setattr(fg.data, "teacher", shortened(fg.data.teacher, clients=3, unseen_clients=0))
    monkeypatch.setattr(fg, "train", shortened(fg.train, rounds=2))
    monkeypatch.setattr(fg, "compare", shortened(fg.compare, rounds=1, algorithms=["fedavg"]))
    (code,) = blocks(README, "python")
    exec(code, {})
