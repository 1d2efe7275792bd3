"""The calls to CUDA that capture a graph. What decides when, and on what, is in `replay`."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor

Outputs = tuple[Tensor, ...]
Capture = Callable[[Callable[[], Outputs]], tuple[Callable[[], None], Outputs]]
"""Records some work. Returns a function that repeats it, and the tensors that this fills."""

_WARM_UP_RUNS = 3


def capture_on(device: torch.device) -> Capture | None:
    """Its graphs share their working memory, so a replay may overwrite the others' outputs."""
    if device.type != "cuda":
        return None
    pool = torch.cuda.graph_pool_handle()

    def capture(work: Callable[[], Outputs]) -> tuple[Callable[[], None], Outputs]:
        with torch.cuda.device(device):
            side, usual = _side_stream(torch.cuda.current_device()), torch.cuda.current_stream()
            graph = torch.cuda.CUDAGraph()
            side.wait_stream(usual)
            try:
                # This also restores the usual stream, which a failed capture does not.
                with torch.cuda.stream(side), _without_garbage_collection():
                    for _ in range(_WARM_UP_RUNS):  # Libraries set themselves up on first use.
                        work()
                    with torch.cuda.graph(graph, pool=pool, stream=side):
                        outputs = work()
            finally:
                usual.wait_stream(side)
        return graph.replay, outputs

    return capture


@cache
def _side_stream(device: int) -> torch.cuda.Stream:
    """The default stream cannot be captured, and cuBLAS keeps a workspace for each other one."""
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Freeing an old graph during a capture would spoil it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
