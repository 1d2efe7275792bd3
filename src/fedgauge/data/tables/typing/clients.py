"""Says which client each row belongs to."""

from fedgauge.data.tables.typing.columns import Labelled
from fedgauge.data.tables.typing.parsing import Parser


def read_clients(parser: Parser, column: str | None) -> Labelled:
    """From a column, or else from the files' names, in which case the result has no name."""
    sheet = parser.sheet
    if column is None:
        return Labelled("", sheet.file_of_row, tuple(file.client or "" for file in sheet.files))
    clients = parser.labelled(column, ids=True)
    if "NA" in clients.labels:
        parser.findings.warnings.append(
            f"'NA' in column {column!r} was read as a client's name; if wrong, add it to missing"
        )
    return clients
