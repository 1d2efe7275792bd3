"""A stand-in for CUDA graphs on the CPU, which allows no more than they do."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

_NEEDS_HOST = {torch.Tag.data_dependent_output, torch.Tag.nondeterministic_seeded}
aten = torch.ops.aten


class _Recording(TorchDispatchMode):
    """Keeps each operation with its Python numbers and its tensors' addresses as they were."""

    def __init__(self):
        super().__init__()
        self.steps, self.made = [], []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        options = options or {}
        given = list(filter(torch.is_tensor, tree_leaves((arguments, options))))
        is_sized_by_values = torch.Tag.dynamic_output_shape in operation.tags and (
            operation is not aten.index.Tensor or any(t.dtype == torch.bool for t in given[1:])
        )
        is_upload = operation is aten.lift_fresh.default
        if is_sized_by_values or is_upload or _NEEDS_HOST.intersection(operation.tags):
            raise RuntimeError(f"{operation} is not permitted while capturing")
        fixed = tree_map_only(torch.Tensor, torch.Tensor.detach, (arguments, options))
        result = operation(*arguments, **options)
        addresses = {tensor.untyped_storage().data_ptr() for tensor in given}
        made = {
            place: tensor.detach()
            for place, tensor in enumerate(tree_leaves(result))
            if torch.is_tensor(tensor) and tensor.untyped_storage().data_ptr() not in addresses
        }
        writes = operation._schema.is_mutable and torch.Tag.inplace_view not in operation.tags
        if made or writes:
            self.steps.append((operation, *fixed, made))
            self.made += made.values()
        return result


class RecordedGraphs:
    """In place of `cuda_graphs.capture_on`.

    A capture computes nothing, and a replay runs no Python of the captured work. Since graphs
    share memory, each capture or replay also spoils what all the others have computed.
    """

    def __init__(self):
        self.captures = self.replays = 0
        self._computed = []

    def __call__(self, device):
        return self.capture

    def capture(self, work):
        with _Recording() as recording:
            outputs = work()
        self.captures += 1
        self._spoil(recording.made + self._computed)

        def replay():
            self.replays += 1
            self._spoil(self._computed)
            for operation, arguments, options, made in recording.steps:
                results = tree_leaves(operation(*arguments, **options))
                for place, tensor in made.items():
                    tensor.copy_(results[place])
            self._computed = recording.made

        return replay, outputs

    @staticmethod
    def _spoil(tensors):
        for tensor in tensors:
            tensor.fill_(torch.nan if tensor.is_floating_point() else -1)
