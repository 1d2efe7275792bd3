"""What may be asked of the sites, and the form in which they answer."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np

from fedgauge.data.split import Array

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Site:
    """One client's training rows. Only a question sees them."""

    name: str
    x: Array
    y: Array


class Question(ABC, Generic[Answer]):
    """A frozen dataclass whose fields go to every site, where `answer` runs."""

    @abstractmethod
    def answer(self, site: Site) -> Answer:
        """An aggregate of the site's rows: a number, an array, or a dataclass of those."""


class Answers(dict[str, Answer]):
    """By the site's name."""

    def sum(self) -> Answer:
        """Over the sites. Dataclasses are summed field by field."""
        total: Answer = _sum(list(self.values()))
        return total


def _sum(answers: list[Any]) -> Any:
    if not is_dataclass(first := answers[0]):
        return sum(answers[1:], first)
    totals = {f.name: _sum([getattr(each, f.name) for each in answers]) for f in fields(first)}
    return replace(first, **totals)  # type: ignore[type-var]


@dataclass(frozen=True)
class Products:
    xx: Array
    xy: Array


@dataclass(frozen=True)
class CrossProducts(Question[Products]):
    """XᵀX and Xᵀy, where X is the flat inputs followed by a column of ones."""

    def answer(self, site: Site) -> Products:
        x = np.c_[flat(site.x), np.ones(len(site.x))]
        return Products(x.T @ x, x.T @ flat(site.y))


def flat(values: Array) -> Array:
    """As a matrix with a line for each row, even if there are no rows."""
    return values.reshape(len(values), int(np.prod(values.shape[1:])))
