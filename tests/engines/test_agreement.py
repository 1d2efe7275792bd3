import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
from engine_cases import check_agreement, random_case

from fedgauge.engines.cpu.fused import engine
from fedgauge.engines.threads import in_parallel


@pytest.mark.parametrize("seed", range(80))
def test_engines_agree(seed):
    check_agreement(seed, ["fused", "batched"])


@pytest.mark.parametrize("seed", range(60))
def test_fused_engine_agrees_when_it_skips_zeros(seed):
    check_agreement(seed, ["fused"], wide=True)


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_fused_results_do_not_depend_on_the_thread_count(seed, wide, monkeypatch):
    case, counts = random_case(seed, wide), set()
    alone = case.results("fused", 1)

    def together(work, threads, limit):
        counts.add(threads)
        start = threading.Barrier(threads)
        in_parallel(lambda thread: (start.wait(), work(thread)), threads, limit)

    # These cases are too small for the engine to wake threads of its own accord.
    monkeypatch.setattr(engine, "_WORK_PER_THREAD", 1)
    monkeypatch.setattr(engine, "in_parallel", together)
    torch.testing.assert_close(case.results("fused", 3), alone, rtol=0, atol=0)
    assert counts == {3}


@pytest.mark.slow
def test_fused_kernel_agrees_at_the_narrowest_vector_width():
    program = (
        "from engine_cases import check_agreement\n"
        "from engines.test_fused_layers import check_varied\n"
        "from fedgauge.engines.cpu.ir import LANES\n"
        "[check_agreement(seed, ['fused']) for seed in range(40)]\n"
        "[check_agreement(seed, ['fused'], wide=True) for seed in range(20)]\n"
        "[check_varied(seed) for seed in range(30)]\n"
        "print(LANES)"
    )
    environment = os.environ | {"NUMBA_CPU_NAME": "generic"}
    result = subprocess.run(
        [sys.executable, "-c", program],
        cwd=Path(__file__).parents[1],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert result.stdout.strip() == "4", result.stderr
