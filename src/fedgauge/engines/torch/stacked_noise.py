"""A model's random draws under `vmap`."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor

from fedgauge.engines.losses import Loss
from fedgauge.engines.torch.dropout import Masks
from fedgauge.engines.torch.stacking import Stack
from fedgauge.engines.torch.survey import global_noise, needs_generators, survey_of
from fedgauge.models.network import Network


class StackedNoise:
    """Draws other than keyed dropout's depend on all the stack's keys, so `auto` stacks none."""

    def __init__(self, network: Network, loss: Loss, stack: Stack) -> None:
        self._network, self._loss, self._keys = network, loss, stack.keys
        self._reach = survey_of(network).keyed
        self.members = torch.arange(len(stack.keys)) if self._reach else None
        """To map over, for `of_member`."""

    def of_stack(self) -> AbstractContextManager[None]:
        if not needs_generators(self._network, self._loss):
            return nullcontext()
        return global_noise(self._network, int(np.bitwise_xor.reduce(self._keys)), self._loss)

    def of_member(self, member: Tensor | None) -> AbstractContextManager[object]:
        if not self._reach:
            return nullcontext()
        return Masks(self._keys, member).used_by(self._network, self._reach)
