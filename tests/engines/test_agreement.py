import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from engine_cases import check_agreement, random_case


@pytest.mark.parametrize("seed", range(80))
def test_engines_agree(seed):
    check_agreement(seed, ["fused", "batched"])


@pytest.mark.parametrize("seed", range(60))
def test_fused_engine_agrees_when_it_skips_zeros(seed):
    check_agreement(seed, ["fused"], wide=True)


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_fused_results_do_not_depend_on_the_thread_count(seed, wide):
    case = random_case(seed, wide)
    torch.testing.assert_close(case.results("fused", 1), case.results("fused", 3), rtol=0, atol=0)


def test_fused_kernel_agrees_at_the_narrowest_vector_width():
    program = (
        "from engine_cases import check_agreement\n"
        "from fedgauge.engines.cpu.fused.vectors import LANES\n"
        "[check_agreement(seed, ['fused']) for seed in range(40)]\n"
        "[check_agreement(seed, ['fused'], wide=True) for seed in range(20)]\n"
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
