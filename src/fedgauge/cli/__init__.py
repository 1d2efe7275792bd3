"""The `fedgauge` command: argument parsing and terminal output only.

Commands import the library inside their bodies, which keeps `--help` quick.
"""

import sys

import typer

from fedgauge.cli.comparing import compare, predict
from fedgauge.cli.inspect import inspect
from fedgauge.cli.listing import list_available
from fedgauge.cli.reproduce import reproduce
from fedgauge.cli.studies import demo, report, run
from fedgauge.cli.terminal import tolerate_narrow_encodings
from fedgauge.errors import FedgaugeError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(demo)
app.command()(compare)
app.command()(run)
app.command()(reproduce)
app.command()(inspect)
app.command("list")(list_available)
app.command()(predict)
app.command()(report)


@app.callback()
def _options() -> None:
    """Is federating better than training alone, and with which algorithm?"""


def main() -> None:
    tolerate_narrow_encodings()
    try:
        app(prog_name="fedgauge")
    except FedgaugeError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
