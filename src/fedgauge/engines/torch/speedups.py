"""Which of the CPU's quicker layers and layouts a model can use."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial

import torch

from fedgauge.engines.allocation import keep_freed_memory
from fedgauge.engines.cpu.layers import sparse_linear
from fedgauge.engines.cpu.layers.deferring import deferred, pooled_layers
from fedgauge.engines.cpu.layers.mode import QuickLayers
from fedgauge.engines.cpu.vectors import WIDTH
from fedgauge.engines.torch.survey import global_noise, survey_of
from fedgauge.models.network import Network


class Speedups:
    """For a model with convolutions."""

    def __init__(self, network: Network) -> None:
        self._pooled: list[str] = []
        self.channels_last = self._replaces_calls = False
        entries = network.layout.entries
        filters = {entry.layer: entry.shape[0] for entry in entries if len(entry.shape) == 4}
        if not (network.layout.has_convolutions and survey_of(network).has_plain_graph):
            return
        is_on_cpu = network.device.type == "cpu" and not network.calling.autocast
        if is_on_cpu:
            keep_freed_memory()
            pooled = pooled_layers(network.running.module, partial(_try, network))
            self._pooled = [name for name in pooled if name in filters]
        has_others = bool(filters.keys() - self._pooled)
        self.channels_last = has_others and _runs_with_channels_last(network)
        if self.channels_last:  # Whole vectors of channels are pooled quicker in that layout.
            self._pooled = [n for n in self._pooled if filters[n] % WIDTH]
        # Watching every call takes time, which some must be worth.
        has_large = any(entry.size >= sparse_linear.FEWEST_WEIGHTS for entry in entries)
        self._replaces_calls = is_on_cpu and (has_large or (has_others and self._helps(network)))

    def _helps(self, network: Network) -> bool:
        with QuickLayers() as quick:
            _try(network, channels_last=self.channels_last)
        return bool(quick.has_helped)

    def in_pass_of(self, network: Network) -> AbstractContextManager[None]:
        """The quick layers use one thread."""
        applies = (self._pooled or self._replaces_calls) and torch.get_num_threads() == 1
        return self._replacing(network) if applies else nullcontext()

    @contextmanager
    def _replacing(self, network: Network) -> Iterator[None]:
        layers = [network.running.module.get_submodule(name) for name in self._pooled]
        with deferred(layers), QuickLayers() if self._replaces_calls else nullcontext():
            yield


def _try(network: Network, *, channels_last: bool = False) -> None:
    row, layout, x = network.start.clone(), network.layout, network.traits.inputs.clone()
    weights = row[layout.parameters], row[layout.buffers]
    with global_noise(network, 0), torch.enable_grad():
        network.call(*weights, x, training=True, channels_last=channels_last)


def _runs_with_channels_last(network: Network) -> bool:
    """They make convolutions faster, but break `view` in a user's own forward."""
    try:
        _try(network, channels_last=True)
    except RuntimeError:
        return False
    return True
