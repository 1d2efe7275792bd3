"""Trials that share an engine give what they give alone, to rounding."""

import _thread
import signal
import threading
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pytest
import torch
from algorithm_cases import related_clients
from execution import cases
from graph_cases import RecordedGraphs
from torch import nn

import fedgauge as fg
from fedgauge.algorithms import FedAvg, FedProx, Scaffold
from fedgauge.algorithms.core import Algorithm, Update
from fedgauge.algorithms.registry import BUILT_IN
from fedgauge.engines.cuda import graphs as cuda_graphs
from fedgauge.engines.torch.batched import BatchedEngine
from fedgauge.execution import stack
from fedgauge.execution import store as stores
from fedgauge.execution.store import TrialStore
from fedgauge.training import checkpoint
from fedgauge.training.checkpoint_format import pack
from fedgauge.training.loop import Runtime

CLIENTS = len(related_clients().clients)


@pytest.fixture(autouse=True)
def stacking(monkeypatch):
    monkeypatch.setenv(stack.LIMIT_VARIABLE, "8")
    yield
    assert not [thread for thread in threading.enumerate() if thread.name == "fedgauge-trial"]


@pytest.fixture
def widths(monkeypatch):
    """The number of rows in each call that reaches the engine."""
    seen = {"descend": [], "gradient": [], "hessian_product": []}

    def watched(name, operation):
        def call(engine, rows, *others):
            seen[name].append(len(rows))
            return operation(engine, rows, *others)

        return call

    for name in seen:
        monkeypatch.setattr(BatchedEngine, name, watched(name, getattr(BatchedEngine, name)))
    return seen


def trial(algorithm=None, seed=0, model=None, data=None, **settings):
    usual = {"rounds": 3, "local_epochs": 1, "evaluate_every": None, "metric": "log_loss"}
    usual |= {"engine": "batched", "device": "cpu"}
    model = model or fg.models.mlp(4, (6,), 3, seed=seed)
    return cases.trial(algorithm, model, data or related_clients(), seed, **usual | settings)


def stacked(trials, store=None):
    results = cases.run_here(trials, store, watcher := cases.Notes())
    assert not watcher.notes
    return results


def assert_as_alone(results, trials, tolerance=1e-4):
    for result, each in zip(results, trials, strict=True):
        alone = replace(each, learner=each.learner.changed(device="cpu")).run(Runtime())
        assert (result.diverged_round, result.engine) == (alone.diverged_round, alone.engine)
        got, wanted = pack(result).arrays, pack(alone).arrays
        assert got.keys() == wanted.keys()
        for name in wanted:
            np.testing.assert_allclose(got[name], wanted[name], tolerance, tolerance, err_msg=name)


def test_rates_seeds_and_algorithms_share_each_call(widths):
    algorithms = FedAvg(), FedProx(mu=0.5), FedProx(mu=2), Scaffold()
    trials = [trial(each, seed, lr=0.1 / (seed + 1)) for seed, each in enumerate(algorithms)]
    results = stacked(trials)
    assert widths["descend"][:3] == [4 * CLIENTS] * 3
    assert len(widths["descend"]) == 4  # The last one personalizes.
    assert_as_alone(results, trials)


@pytest.mark.filterwarnings("ignore::fedgauge.FedgaugeWarning")
def test_every_algorithm_can_be_stacked(widths):
    trials = [
        trial(algorithm, seed, rounds=2, batch_size=32, local_steps=2, lr=0.1 / (seed + 1))
        for algorithm in BUILT_IN.values()
        for seed in range(2)
    ]
    results = stacked(trials)
    assert all(max(seen) >= 2 * CLIENTS for seen in widths.values())
    assert_as_alone(results[1::2], trials[1::2])


def test_calls_that_differ_in_optimizer_or_mask_stay_apart(widths):
    trials = [trial(), trial(momentum=0.5), trial(BUILT_IN["fedbabu"]), trial(BUILT_IN["fedrep"])]
    trials = [replace(each, learner=each.learner.changed(rounds=1)) for each in trials]
    results = stacked(trials)
    assert widths["descend"][:4] == [CLIENTS] * 4
    assert_as_alone(results, trials)


def test_stacked_calls_replay_graphs(monkeypatch):
    trials = [trial(seed=seed, rounds=5) for seed in range(3)]
    with monkeypatch.context() as patch:
        patch.setattr(cuda_graphs, "capture_on", graphs := RecordedGraphs())
        results = stacked(trials)
    assert graphs.replays > graphs.captures > 0
    assert_as_alone(results, trials)


def test_only_the_same_data_architecture_and_loss_are_grouped():
    def frozen(seed):
        model = fg.models.mlp(4, (6,), 3, seed=seed)
        next(model.parameters()).requires_grad_(False)
        return model

    alike = [trial(), trial(seed=1, lr=0.3), trial(data=replace(related_clients()))]
    others = [
        trial(data=related_clients(unseen_seed=1)),
        trial(class_weights="balanced"),
        trial(loss=nn.functional.multi_margin_loss),
        trial(engine="fused"),
        *(trial(model=frozen(seed)) for seed in range(2)),
        *(trial(model=nn.Sequential(nn.Linear(4, 3), nn.LeakyReLU(s))) for s in (0.1, 0.2)),
    ]
    assert stack.divide(alike + others) == ([alike], others)


def test_a_cpu_does_not_stack_unless_asked(monkeypatch):
    trials = [trial(seed=seed) for seed in range(2)]
    monkeypatch.delenv(stack.LIMIT_VARIABLE)
    assert stack.divide(trials) == ([], trials)
    monkeypatch.setenv(stack.LIMIT_VARIABLE, "0")
    with pytest.raises(fg.FedgaugeError, match="FEDGAUGE_STACKED_TRIALS must be"):
        stack.divide(trials)


def test_a_gpu_stacks_as_many_as_fit(monkeypatch):
    monkeypatch.delenv(stack.LIMIT_VARIABLE)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    counts, own_loss = [], {"loss": nn.functional.multi_margin_loss}
    assert stack.most_at_once(trial(device="auto", engine="auto")) == 1  # The fused kernel has it.
    for memory in (10**10, 2 * 10**5, 10**3):
        monkeypatch.setattr(stack, "total_memory", lambda device, memory=memory: memory)
        counts.append(stack.most_at_once(trial(device="auto", engine="auto", **own_loss)))
    assert counts == [32, 4, 1]


def test_the_limit_holds_and_a_stack_repeats_exactly(widths, monkeypatch):
    monkeypatch.setenv(stack.LIMIT_VARIABLE, "2")
    unseen = related_clients(unseen_seed=None)
    trials = [trial(seed=seed, data=replace(unseen), rounds=1 + seed % 3) for seed in range(5)]
    results = stacked(trials)
    assert max(widths["descend"]) == 2 * CLIENTS
    cases.assert_same_results(stacked(trials), results)


def test_dropout_does_not_depend_on_the_other_trials():
    model = nn.Sequential(nn.Linear(4, 6), nn.Dropout(), nn.Linear(6, 3))
    trials = [trial(model=model, seed=seed, rounds=1) for seed in range(2)]
    assert_as_alone(stacked(trials), trials, tolerance=1e-6)


def test_diverging_and_stopping_early_disturb_no_other():
    trials = [trial(lr=1e30), trial(switch=fg.switch.AtRound(1)), trial(evaluate_every=1)]
    results = stacked(trials)
    assert [result.diverged_round is None for result in results] == [False, True, True]
    assert results[1].switch["rounds_run"] == 1
    assert_as_alone(results, trials)


@dataclass(frozen=True)
class Faulty(Algorithm):
    fault: str

    def client_step(self, server, clients):
        if clients.round == 1 and self.fault == "raises":
            raise RuntimeError("a fault of its own")
        shift = torch.zeros(2) if clients.round == 1 else None
        return Update(delta=clients.descend(server.model, shift=shift) - server.model)


@pytest.mark.parametrize(("fault", "message"), [("raises", "its own"), ("misshapen", "size")])
def test_a_failure_is_raised_once_the_others_are_stored(fault, message, tmp_path):
    store, sound = TrialStore(tmp_path), [trial(seed=seed) for seed in range(2)]
    with pytest.raises(RuntimeError, match=message):
        cases.run_here([sound[0], trial(Faulty(fault)), sound[1]], store)
    assert_as_alone([store.get(each.key, pytest.fail) for each in sound], sound)


def test_calls_are_halved_for_good_when_memory_runs_out(widths, monkeypatch):
    descend, refused = BatchedEngine.descend, []

    def cramped(engine, rows, *others):
        if len(rows) > 3 * CLIENTS:
            refused.append(len(rows))
            raise torch.OutOfMemoryError
        return descend(engine, rows, *others)

    monkeypatch.setattr(BatchedEngine, "descend", cramped)
    trials = [trial(seed=seed) for seed in range(4)]
    results = stacked(trials)
    assert (refused, widths["descend"][:6]) == ([4 * CLIENTS], [2 * CLIENTS] * 6)
    assert_as_alone(results, trials)


class Remembering(Algorithm):
    def client_step(self, server, clients):
        self.received = server.model
        return Update(delta=clients.descend(server.model) - self.received)


def test_an_algorithm_may_keep_notes_on_itself():
    algorithm = Remembering()
    trials = [trial(algorithm, seed) for seed in range(2)]
    assert_as_alone(stacked(trials), trials)


@pytest.mark.parametrize("where", ["a trial", "a joined call"])
def test_an_interrupted_stack_resumes_from_its_checkpoints(where, tmp_path, monkeypatch):
    monkeypatch.setattr(stores, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(checkpoint, "_TRAINING_PER_SAVE", 0)
    store, watcher = TrialStore(tmp_path), cases.Notes()
    trials = [trial(Scaffold(), seed, rounds=rounds) for seed, rounds in enumerate([1, 6, 6])]
    owner, name = (watcher, "working_on") if where == "a trial" else (BatchedEngine, "descend")
    usual = getattr(owner, name)

    def interrupted(*arguments):
        if watcher.rounds == 1 + 3 + 3:
            raise KeyboardInterrupt
        return usual(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(owner, name, interrupted)
        with pytest.raises(KeyboardInterrupt):
            cases.run_here(trials, store, watcher)
    assert len(cases.stored(tmp_path)) == 1
    results = cases.run_here(trials, store, again := cases.Notes())
    assert (again.rounds, again.notes) == (3 + 3, [])
    assert_as_alone(results, trials)


def test_ctrl_c_during_a_turn_ends_every_trial(request):
    # A shell's background jobs ignore the signal.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(partial(signal.signal, signal.SIGINT, before))

    class Interrupting(cases.Notes):
        def working_on(self, label, done):
            super().working_on(label, done)
            if self.rounds == 3:
                _thread.interrupt_main()

    with pytest.raises(KeyboardInterrupt):
        cases.run_here(
            [trial(seed=s, rounds=50) for s in range(2)], None, watcher := Interrupting()
        )
    assert watcher.rounds == 3


def test_a_stacked_study_gives_the_unstacked_scores(tmp_path, widths, monkeypatch):
    def scores():
        overrides = ['training.engine="batched"', 'training.device="cpu"', 'metric="log_loss"']
        overrides += ["training.rounds=2", "sweep.training.local_epochs=[1]"]
        found = {}

        def note(trial):
            found[trial["id"]] = trial["history"].personal_validation.tolist()

        fg.run_study(cases.write_study(tmp_path), overrides=overrides, threads=1, on_trial=note)
        return found

    got = scores()
    assert max(widths["descend"]) == 3 * 2 * 4  # Algorithms, rates and clients.
    monkeypatch.delenv(stack.LIMIT_VARIABLE)
    torch.testing.assert_close(got, scores(), rtol=1e-4, atol=1e-4, equal_nan=True)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.filterwarnings("error:no CUDA graph")
def test_a_gpu_stacks_by_default(widths, monkeypatch):
    monkeypatch.delenv(stack.LIMIT_VARIABLE)
    algorithms = FedAvg(), FedProx(), Scaffold()
    trials = [trial(each, seed, device="cuda", rounds=6) for seed, each in enumerate(algorithms)]
    results = stacked(trials)
    assert widths["descend"][0] == 3 * CLIENTS
    assert_as_alone(results, trials, tolerance=1e-3)
