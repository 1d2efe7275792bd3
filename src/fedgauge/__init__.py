"""fedgauge: is federating better than training alone, with which algorithm, and for how long?

Names load on first use, so that `fedgauge --help` does not wait for PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fedgauge._version import __version__
from fedgauge.errors import FedgaugeError, FedgaugeWarning

if TYPE_CHECKING:
    from fedgauge import algorithms, data, models, partition, switch
    from fedgauge.algorithms.core import FineTune
    from fedgauge.api.comparing import compare
    from fedgauge.api.studies import run_study
    from fedgauge.data import Federation
    from fedgauge.results.result import Result, load
    from fedgauge.scoring.metrics import Metric
    from fedgauge.settings import Participation, Privacy
    from fedgauge.training.run import Run
    from fedgauge.training.train import train

_SUBPACKAGES = ("algorithms", "data", "models", "partition", "switch")
_HOMES = {
    "Federation": "data",
    "FineTune": "algorithms.core",
    "Metric": "scoring.metrics",
    "Participation": "settings",
    "Privacy": "settings",
    "Result": "results.result",
    "compare": "api.comparing",
    "load": "results.result",
    "run_study": "api.studies",
    "Run": "training.run",
    "train": "training.train",
}

__all__ = [
    "Federation",
    "FedgaugeError",
    "FedgaugeWarning",
    "FineTune",
    "Metric",
    "Participation",
    "Privacy",
    "Result",
    "Run",
    "__version__",
    "algorithms",
    "compare",
    "data",
    "load",
    "models",
    "partition",
    "run_study",
    "switch",
    "train",
]


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"fedgauge.{name}")
    if name in _HOMES:
        return getattr(import_module(f"fedgauge.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'fedgauge' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
