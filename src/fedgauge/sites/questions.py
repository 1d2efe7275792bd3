"""What may be asked of the sites, and the form in which they answer."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field, is_dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np

from fedgauge.data.split import Array, Indices, Split

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Site:
    """Training rows, which only a question sees. A simulation puts many clients into one."""

    rows: Split
    notes: dict[str, Any] = field(default_factory=dict)
    """What a dialogue's earlier questions left here. It never leaves the site."""


class Question(ABC, Generic[Answer]):
    """A frozen dataclass whose fields go to every site, where `answer` runs."""

    @abstractmethod
    def answer(self, site: Site) -> Answer:
        """A sum over the site's clients: a number, an array, or a dataclass of those."""


class Dialogue:
    """The questions of one fit, and what they cost."""

    def __init__(self, sites: Iterable[Site]) -> None:
        self._sites = list(sites)
        self._clients = sum(len(site.rows) for site in self._sites)
        self.rounds = self.bytes_sent = 0
        self.only_site = self._sites[0] if len(self._sites) == 1 else None
        """If all rows lie in this process as one site, as in a simulation."""

    def ask(self, question: Question[Answer]) -> Answer:
        """The sum of all answers. Dataclasses are summed field by field."""
        total: Answer = summed(self._answers(question))
        self.rounds += 1
        self.count(size_of((question, total)))
        return total

    def count(self, size: int) -> None:
        """So many bytes went to or from each client."""
        self.bytes_sent += self._clients * size

    def _answers(self, question: Question[Answer]) -> list[Answer]:
        return [question.answer(site) for site in self._sites]

    def keep(self, question: Question[dict[str, Answer]]) -> dict[str, Answer]:
        """What each client keeps for itself, such as its own coefficients. Only predict with it."""
        return {name: own for site in self._sites for name, own in question.answer(site).items()}


def summed(answers: list[Any]) -> Any:
    first, *others = answers
    if not others or not is_dataclass(first):
        return sum(others, first)
    totals = {name: summed([getattr(each, name) for each in answers]) for name in vars(first)}
    return replace(first, **totals)  # type: ignore[type-var]


def size_of(message: Any) -> int:
    """In bytes, about."""
    if hasattr(message, "nbytes"):
        return int(message.nbytes)
    if isinstance(message, tuple):
        return sum(map(size_of, message))
    if isinstance(message, dict):
        return sum(map(size_of, message.values()))
    return size_of(vars(message)) if hasattr(message, "__dict__") else 8


@dataclass(frozen=True)
class Products:
    xx: Array
    xy: Array


@dataclass(frozen=True)
class CrossProducts(Question[Products]):
    """XᵀX and Xᵀy, where X is the flat inputs followed by a column of ones."""

    def answer(self, site: Site) -> Products:
        x = np.c_[flat(site.rows.x), np.ones(len(site.rows.x))]
        return Products(x.T @ x, x.T @ flat(site.rows.y))


def flat(values: Array) -> Array:
    """As a matrix with a line for each row, even if there are no rows."""
    return values.reshape(len(values), math.prod(values.shape[1:]))


def picked(values: Array, places: Indices) -> tuple[Array, Indices]:
    """For a kernel that reads `flat(values)[:, places]`. It checks no index, and has no float16."""
    values = flat(values.astype(np.float32) if values.dtype == np.float16 else values)
    return values, np.arange(values.shape[1]).take(places)
