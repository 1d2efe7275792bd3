"""Draws a saved result again, without training."""

from pathlib import Path

from jinja2 import UndefinedError

from fedgauge.api.reproducing import Reproduction
from fedgauge.errors import FedgaugeError
from fedgauge.report.exports import write_files
from fedgauge.reproduction.document import findings_files
from fedgauge.results.folder import FINDINGS
from fedgauge.results.result import Result, load

# Loading checks each key by itself. These come of keys and tables that do not fit each other.
_MISFITS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, UndefinedError)


def redraw(folder: Path) -> Result:
    """Nothing is written unless all of it can be drawn."""
    result = load(folder)
    reproduction = Reproduction.behind(result, folder)
    try:
        files = result._report_files()
        findings = findings_files(reproduction.judge(result)) if reproduction else {}
    except _MISFITS as error:
        raise FedgaugeError(
            f"{folder / 'summary.json'} or a table beside it is damaged ({error!r}); "
            "repeat the command that made the folder"
        ) from error
    write_files(files, folder)
    write_files(findings, folder / FINDINGS)
    return result
