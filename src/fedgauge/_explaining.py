"""Words a complaint about settings, and says where they stand."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from fedgauge.errors import FedgaugeError


@contextmanager
def explained(where: str) -> Iterator[None]:
    """Turns any complaint about settings into one message that says where they stand."""
    try:
        yield
    except ValidationError as error:
        raise FedgaugeError(where + _explain(error.errors())) from None
    except FedgaugeError as error:
        raise FedgaugeError(f"{where}{error}") from error


def _explain(problems: list[ErrorDetails]) -> str:
    def place(problem: ErrorDetails) -> str:
        # Pydantic also puts the members of a union in the path.
        keys = (part for part in problem["loc"] if isinstance(part, str) and part.isidentifier())
        return ".".join(key for key in keys if key not in ("int", "float", "str", "bool"))

    first = problems[0]
    where = place(first)
    if first["type"] == "missing":
        return f"{where} is missing"
    if first["type"] == "value_error":
        return f"{where}{': ' if where else ''}{first['ctx']['error']}"
    wanted = dict.fromkeys(
        problem["msg"].removeprefix("Input should be ")
        for problem in problems
        if place(problem) == where and problem["input"] == first["input"]
    )
    verb = "should be " if first["msg"].startswith("Input should be ") else ""
    return f"{where} is {first['input']!r}, but {verb}{' or '.join(wanted)}"
