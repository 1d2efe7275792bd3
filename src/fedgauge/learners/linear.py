"""A fitted linear model, for learners that solve for their coefficients."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import nn

from fedgauge import models
from fedgauge.data.split import Array
from fedgauge.learners.learner import Fitted
from fedgauge.sites.questions import flat


@dataclass(frozen=True)
class Linear(Fitted):
    """Coefficients are `[inputs + 1, outputs]`, with the intercepts last."""

    shared: Array
    personal: Mapping[str, Array] = field(default_factory=dict)
    """For the clients that do not use the shared ones."""

    def _coefficients(self, client: str | None) -> Array:
        return self.shared if client is None else self.personal.get(client, self.shared)

    def predict(self, x: Array, client: str | None) -> Array:
        coefficients = self._coefficients(client)
        outputs: Array = flat(x) @ coefficients[:-1] + coefficients[-1]
        return outputs

    def module(self, client: str | None) -> nn.Module:
        coefficients = torch.tensor(self._coefficients(client))
        module = models.linear(len(coefficients) - 1, coefficients.shape[1])
        module[-1].load_state_dict({"weight": coefficients[:-1].T, "bias": coefficients[-1]})
        return module.eval()
