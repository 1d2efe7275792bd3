import io
import subprocess
import sys

import pytest
import typer
from study_cases import command

from fedgauge.cli.table_options import Given, as_flags, with_table_options


def test_help_loads_no_numerical_library():
    program = (
        "import sys; from fedgauge.cli import app\n"
        "for words in (['--help'], ['compare', '--help'], ['run', '--help']):\n"
        "    app(words, standalone_mode=False)\n"
        "print('loaded', {'numpy', 'torch', 'pandas', 'numba'} & set(sys.modules))"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout.endswith("loaded set()\n"), result.stderr


def test_the_demo_compares_four_algorithms_and_its_report_can_be_drawn_again(tmp_path, capsys):
    short = ["--set", "training.rounds=10", "--set", "seeds=1", "--set", "tuning.trials=4"]
    status, printed, _ = command(capsys, "demo", *short, "--threads", 2, "--out", tmp_path)
    assert status == 0
    for name in ("fedavg", "fedprox", "scaffold", "separate", "1,797 of 1,797 rows"):
        assert name in printed
    page = (tmp_path / "report.html").read_bytes()
    (tmp_path / "report.html").unlink()
    assert command(capsys, "report", tmp_path)[:2] == (0, printed)
    assert (tmp_path / "report.html").read_bytes() == page


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_a_report_drawn_by_another_process_is_the_same(tmp_path, capsys):
    table, out = tmp_path / "rows.csv", tmp_path / "out"
    table.write_text("site,x,y\n" + "".join(f"s{n % 2},{n / 7},{n % 11 / 3}\n" for n in range(80)))
    program = (
        "import sys; from fedgauge.cli import app; app(standalone_mode=False)\n"
        "print('loaded', {'matplotlib', 'sklearn', 'scipy.stats'} & set(sys.modules))"
    )
    words = ["compare", table, "--client", "site", "--target", "y", "--out", out]
    words += ["--algorithms", "fedavg", "--rounds", "2", "--folds", "1"]
    ended = subprocess.run([sys.executable, "-c", program, *words], capture_output=True, text=True)
    assert ended.stdout.endswith("loaded set()\n"), ended.stderr
    drawn = {path: path.read_bytes() for path in [out / "report.html", *out.glob("figures/*")]}
    assert command(capsys, "report", out)[0] == 0
    assert [path for path in drawn if path.read_bytes() != drawn[path]] == []


def test_a_folder_without_a_result_is_refused(tmp_path, capsys):
    for words in (
        ["report", tmp_path],
        ["predict", tmp_path, "rows.csv"],
        ["run", tmp_path / "no.toml"],
    ):
        status, _, errors = command(capsys, *words)
        assert status == 2
        assert str(tmp_path) in errors


@pytest.mark.parametrize("encoding", ["cp1252", "cp932", "ascii"])
def test_output_that_a_code_page_lacks_is_spelt_out(encoding, tmp_path, monkeypatch, capsys):
    table = tmp_path / "rows.csv"
    table.write_text(
        "site,x,y\n" + "".join(f"ᚠ−{n % 2},{n / 7},{n / 3}\n" for n in range(24)), "utf-8"
    )
    written = io.BytesIO()
    stream = io.TextIOWrapper(written, encoding, write_through=True)
    monkeypatch.setattr(sys, "stdout", stream)
    for words in (["list"], ["--help"], ["inspect", table, "--client", "site", "--target", "y"]):
        assert command(capsys, *words)[0] == 0
    text = written.getvalue().decode(encoding)
    assert "fedavg" in text
    assert "\\u16a0" in text


def test_table_options_reach_the_reader_and_can_be_repeated():
    seen = []
    app = typer.Typer()

    @app.command()
    @with_table_options
    def own(*, roles: Given, hints: Given):
        seen.append(roles | hints)

    words = ["--drop", "a", "--drop", "b", "--names", "a, b", "--month-first"]
    app(words, standalone_mode=False)
    app(as_flags(seen[0]), standalone_mode=False)
    assert seen == [{"drop": ["a", "b"], "names": ["a", "b"], "day_first": False}] * 2
