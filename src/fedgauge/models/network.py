"""A user's module seen as a function of a row: all its weights as one flat vector."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from fedgauge.errors import FedgaugeError
from fedgauge.models.calling import PLAIN, Calling, logits_of, widened
from fedgauge.models.copying import copy_for_training, copy_of, for_predicting
from fedgauge.models.layout import Entry, Layout
from fedgauge.models.patterns import Patterns, matching
from fedgauge.models.probe import probe
from fedgauge.models.running import RunningCopy
from fedgauge.scoring.form import Form

Forward = Callable[[Tensor, bool], Tensor]
"""From inputs, and whether it is training, to outputs."""


class Network:
    """Wraps a private copy of `module`; `sample` holds a few examples' inputs to try it on."""

    def __init__(
        self,
        module: nn.Module,
        sample: Tensor,
        device: torch.device,
        calling: Calling = PLAIN,
        frozen: Patterns | None = None,
    ) -> None:
        self.module, self.device = copy_for_training(module).to(device), device
        self.calling = calling = calling.suited_to(self.module)
        self._frozen_by_name = _freeze(self.module, frozen) if frozen else []
        trainable = {n: p for n, p in self.module.named_parameters() if p.requires_grad}
        if not trainable:
            raise FedgaugeError("the model has no trainable parameters")
        self.dtype = _common_type(self.module, list(trainable.values()), sample.to(device), calling)
        if calling.autocast and self.dtype != torch.float32:
            raise FedgaugeError("autocast needs a model with float32 weights")
        self.traits = probe(self.module, sample.to(device), self.dtype, module, calling)
        changing = {n: b for n, b in self.module.named_buffers() if n in self.traits.live_buffers}
        self.layout = self._lay_out(trainable, changing)
        tensors = [*trainable.values(), *changing.values()]
        self.start = torch.cat([t.detach().reshape(-1).to(self.dtype) for t in tensors])
        if not self.start.isfinite().all():
            raise FedgaugeError("the model's starting weights are not all finite")
        self._buffer_types = {name: buffer.dtype for name, buffer in changing.items()}
        self._parameters = [entry for entry in self.layout.entries if not entry.is_buffer]
        self._sizes = [entry.size for entry in self._parameters]

    def _lay_out(self, parameters: Mapping[str, Tensor], buffers: Mapping[str, Tensor]) -> Layout:
        entries, start, names = [], 0, defaultdict(list)
        for name, first in _first_names(self.module).items():
            names[first].append(name)
        for name, tensor in {**parameters, **buffers}.items():
            owner = self.module.get_submodule(name.rpartition(".")[0])
            is_norm = isinstance(owner, _BatchNorm)
            shape, is_buffer = tuple(tensor.shape), name in buffers
            entries.append(Entry(name, shape, start, is_buffer, is_norm, tuple(names[name])))
            start += tensor.numel()
        owners = dict.fromkeys(entry.layer for entry in entries if not entry.is_buffer)
        turn = {name: index for index, name in enumerate(self.traits.call_order)}
        layers = sorted(owners, key=lambda name: turn.get(name, -1))
        return Layout(tuple(entries), tuple(layers), self.device)

    @cached_property
    def running(self) -> RunningCopy:
        return RunningCopy(self.module, [entry.name for entry in self.layout.entries], self.calling)

    def split(self, parameters: Tensor) -> list[Tensor]:
        """Views of a row's parameters, in the shapes of the module's own."""
        pieces = zip(self._parameters, parameters.split_with_sizes(self._sizes), strict=True)
        return [piece if len(e.shape) == 1 else piece.view(e.shape) for e, piece in pieces]

    def _tensors(self, parameters: Tensor | Sequence[Tensor]) -> dict[str, Tensor]:
        pieces = self.split(parameters) if isinstance(parameters, Tensor) else parameters
        return {entry.name: piece for entry, piece in zip(self._parameters, pieces, strict=True)}

    def twin(self) -> "Network":
        """A copy for another thread: a call swaps the module's tensors while it lasts."""
        twin = copy.copy(self)
        for own in ("running", "spare"):
            vars(twin).pop(own, None)
        return twin

    def for_another_run(self) -> "Network":
        """A twin with its own weights and masks, which an algorithm might change in place."""
        twin = self.twin()
        twin.start, twin.layout = self.start.clone(), replace(self.layout)
        return twin

    @cached_property
    def spare(self) -> "Network":
        """A twin, for calls in the middle of this one's."""
        return self.twin()

    def recording_features(self, *, enabled: bool = True) -> AbstractContextManager[list[Tensor]]:
        last = self.running.module.get_submodule(self.traits.call_order[-1])
        return recording_input(last, enabled=enabled)

    def _buffers(self, values: Tensor) -> dict[str, Tensor]:
        entries, buffers = self.layout.entries[len(self._parameters) :], {}
        pieces = values.split_with_sizes([entry.size for entry in entries]) if entries else ()
        for entry, piece in zip(entries, pieces, strict=True):
            value = piece if len(entry.shape) == 1 else piece.view(entry.shape)
            dtype = self._buffer_types[entry.name]
            value = value if dtype.is_floating_point else value.round()
            buffers[entry.name] = value.to(dtype, copy=True)
        return buffers

    @contextmanager
    def holding(
        self, parameters: Tensor | Sequence[Tensor], buffers: Tensor, *, channels_last: bool = False
    ) -> Iterator[Forward]:
        """For any number of passes. They see changes to `parameters`, and change copies of the
        `buffers`, which `held_buffers` gives.
        """
        tensors, running = self._tensors(parameters), self.running
        filters = {name: t for name, t in tensors.items() if channels_last and t.ndim == 4}

        def forward(x: Tensor, training: bool) -> Tensor:
            if filters:
                running.put(
                    {n: t.to(memory_format=torch.channels_last) for n, t in filters.items()}
                )
            outputs: Tensor = running(x, training=training)
            if x.shape[0] == 1:  # A closing `squeeze()` takes the axis of examples too.
                return outputs.reshape(1, *self.traits.outputs.shape[1:])
            return outputs

        with running.holding(tensors | self._buffers(buffers)):
            yield forward

    def held_buffers(self) -> Tensor:
        """As the passes so far have left them. The model must have some."""
        held = self.running.buffers()
        return torch.cat([held[n].flatten().to(self.dtype) for n in self._buffer_types]).detach()

    def hold_buffers(self, buffers: Tensor) -> None:
        self.running.put(self._buffers(buffers))

    def call(
        self,
        parameters: Tensor,
        buffers: Tensor,
        x: Tensor,
        *,
        training: bool,
        channels_last: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """The outputs for `x`, and the buffers as that pass leaves them."""
        with self.holding(parameters, buffers, channels_last=channels_last) as forward:
            return forward(x, training), self.held_buffers() if self._buffer_types else buffers

    def build(self, row: Tensor) -> nn.Module:
        """A new module of the user's class with these weights, in eval mode."""
        module = copy_of(self.module)
        values = self._tensors(row[self.layout.parameters])
        values |= self._buffers(row[self.layout.buffers])
        targets = dict([*module.named_parameters(), *module.named_buffers()])
        with torch.no_grad():
            for name, value in values.items():
                targets[name].copy_(value)
        for name in self._frozen_by_name:
            targets[name].requires_grad_()
        return for_predicting(module)


def _first_names(module: nn.Module) -> dict[str, str]:
    """For every name of a parameter. They differ for tied weights."""
    first = {id(each): name for name, each in module.named_parameters()}
    return {n: first[id(each)] for n, each in module.named_parameters(remove_duplicate=False)}


def _freeze(module: nn.Module, patterns: Patterns) -> list[str]:
    """The names of those that trained until now."""
    chosen = matching("frozen", patterns, _first_names(module))
    names = [name for name in chosen if module.get_parameter(name).requires_grad]
    for name in names:
        module.get_parameter(name).requires_grad_(False)
    return names


def _common_type(
    module: nn.Module, weights: list[Tensor], sample: Tensor, calling: Calling
) -> torch.dtype:
    """A row has one type. Weights made from NumPy's numbers may differ, if the model allows it."""
    types, main = {w.dtype for w in weights}, max(weights, key=lambda w: w.ndim > 1).dtype
    if any(kind.itemsize == 2 for kind in types):
        raise FedgaugeError(
            "weights that train must be float32 or float64; call float() on their layers, and "
            'for half precision pass autocast="bfloat16"'
        )
    if main in (torch.float32, torch.float64) and all(kind.is_floating_point for kind in types):
        with suppress(FedgaugeError):
            for version in (module, copy_of(module).to(main)) if len(types) > 1 else ():
                probe(version, sample, main, module, calling)
            return main
    found = " and ".join(sorted(map(str, types)))
    raise FedgaugeError(f"the model's weights are {found}; use all float32 or all float64")


@contextmanager
def recording_input(layer: nn.Module, *, enabled: bool = True) -> Iterator[list[Tensor]]:
    """Collects what `layer` is called on, flattened for each example."""
    seen: list[Tensor] = []

    def record(_: nn.Module, arguments: tuple[Any, ...], named: dict[str, Any]) -> None:
        if enabled:
            seen.append(widened([*arguments, *named.values()][0].flatten(1)))

    with layer.register_forward_pre_hook(record, with_kwargs=True):
        yield seen


class WithReadout(nn.Module):
    """`model`, followed by a step that also sees the inputs of its last layer."""

    def __init__(self, model: nn.Module, last_layer: str, readout: nn.Module) -> None:
        super().__init__()
        self.model = model
        self.last_layer = last_layer
        self.readout = readout

    def forward(self, *inputs: Any, **named: Any) -> Tensor:
        with recording_input(self.model.get_submodule(self.last_layer)) as seen:
            outputs = logits_of(self.model(*inputs, **named))
        final: Tensor = self.readout(outputs, seen[-1])
        return final


def mix_outputs(outputs: Sequence[Tensor], shares: Tensor, form: Form | None) -> Tensor:
    """Several models' outputs as one, with `shares` of shape `[examples or 1, models]`.

    Classifiers, which have a `form`, mix their probabilities, and keep that form.
    """
    stacked = torch.stack([form.logits(each) if form else each for each in outputs])
    shares = shares.T.reshape(*shares.T.shape, *[1] * (stacked.ndim - 2))
    if form is None:
        return (shares * stacked).sum(0)
    logs = (shares.log() + stacked.log_softmax(-1)).logsumexp(0)
    if logs.shape != (shape := form.standard(outputs[0]).shape):  # One output for two classes.
        logs = (logs[..., 1] - logs[..., 0]).reshape(shape)
    return form.as_returned(logs)


class Mixture(nn.Module):
    """`model` and some `others`, whose predictions are weighted by `shares`."""

    shares: Tensor

    def __init__(self, models: Sequence[nn.Module], shares: Tensor, form: Form | None) -> None:
        super().__init__()
        self.model, self.others, self.form = models[0], nn.ModuleList(models[1:]), form
        self.register_buffer("shares", shares.clone())

    def forward(self, *inputs: Any, **named: Any) -> Tensor:
        outputs = [logits_of(model(*inputs, **named)) for model in (self.model, *self.others)]
        return mix_outputs(outputs, self.shares[None], self.form)
