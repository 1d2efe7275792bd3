from dataclasses import replace

import pytest
import torch
from engine_cases import draw, make_engine
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import fedgauge as fg
from fedgauge.engines.batches import Examples
from fedgauge.engines.cuda import graphs as cuda_graphs
from fedgauge.engines.cuda.replay import Replayer
from fedgauge.engines.optimizer import Descent, Optimizer

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


class HostTensors(TorchDispatchMode):
    """Counts the operations that read a tensor in the host's memory."""

    count = 0

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        tensors = filter(torch.is_tensor, tree_leaves(arguments))
        self.count += any(tensor.is_cpu and tensor.ndim for tensor in tensors)
        return operation(*arguments, **(options or {}))


@pytest.mark.parametrize("device", ["meta", pytest.param("cuda", marks=needs_gpu)])
def test_batched_steps_do_not_touch_the_host(device):
    """Meta tensors have no values, so reading one back would raise an error."""
    examples = Examples(torch.randn(60, 5), torch.randint(3, (60,)))
    engine = make_engine("batched", fg.models.mlp(5, (7,), 3), examples)
    there = Examples(examples.x.to(device), examples.y.to(device))
    rows = engine.network.start.to(device).expand(3, -1)
    descent = Descent(torch.rand(3), Optimizer(momentum=0.5, clip=1.0), torch.rand(3), rows[0])

    def transfers(steps):
        batches = replace(draw(examples, [1, 19, 40], steps, 16), examples=there)
        with HostTensors() as seen:
            assert engine.descend(rows, batches, descent).device.type == device
        return seen.count

    assert 0 < transfers(1) == transfers([6, 4, 5])


@needs_gpu
def test_cuda_graphs_read_new_inputs():
    calls = []

    def doubled(rows):
        calls.append(len(rows))
        return (2 * rows,)

    replayer = Replayer(cuda_graphs.capture_on(torch.device("cuda")), 10**6)
    for count in [3, 20] * 10:
        rows = torch.randn(count, 4, device="cuda")
        assert torch.equal(replayer.call(doubled, [rows])[0], 2 * rows)
    assert not replayer.has_failed
    assert len(calls) < 20


@needs_gpu
def test_the_gpu_works_on_after_a_failed_capture():
    replayer = Replayer(cuda_graphs.capture_on(torch.device("cuda")), 10**6)
    rows, stream = torch.ones(2, 4, device="cuda"), torch.cuda.current_stream()
    with pytest.warns(RuntimeWarning, match="no CUDA graph"):
        sums = [replayer.call(lambda t: (t * t.sum().item(),), [rows])[0] for _ in range(4)]
    assert all(torch.equal(each, 8 * rows) for each in sums)
    assert torch.cuda.current_stream() == stream
    assert torch.rand(3, device="cuda").isfinite().all()


@needs_gpu
@pytest.mark.filterwarnings("error:no CUDA graph")
@pytest.mark.parametrize("engine", ["batched", "reference"])
@pytest.mark.parametrize("name", ["FedAvg", "Scaffold", "MAML", "APFL", "Separate"])
def test_a_gpu_run_agrees_with_the_cpu(name, engine):
    federation = fg.data.teacher(clients=6, seed=0)
    model = fg.models.mlp(federation.input_shape, (16,), federation.outputs)

    def weights(device):
        algorithm = getattr(fg.algorithms, name)()
        options = {"rounds": 3, "participation": 0.5, "engine": engine, "device": device}
        run = fg.train(federation, model, algorithm, **options)
        return run.personal_model(federation.clients[0]).cpu().state_dict()

    torch.testing.assert_close(weights("cuda"), weights("cpu"), rtol=1e-3, atol=1e-4)
