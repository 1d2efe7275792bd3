"""Mappings, wrapped outputs, names, AdamW, autocast and augmenting, against plain PyTorch."""

import copy
import json
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from sklearn import metrics
from torch import nn
from torch.nn import functional

import fedgauge as fg
from fedgauge.algorithms import FedAvg, FedBABU, FedPer, FedRep

AS_TRAINED = fg.FineTune(steps=0)
WHOLE_BATCHES = {"batch_size": None, "local_epochs": 3, "rounds": 1, "personalization": AS_TRAINED}


def rows(count=24, seed=0):
    x = torch.randn(count, 4, generator=torch.Generator().manual_seed(seed))
    return x, (x[:, 0] > 0).long() + (x[:, 1] > 0)


def alone(x, y):
    return fg.Federation.from_arrays({"a": (x, y)}, test={"a": (x, y)})


def two_clients():
    own = {"a": rows(), "b": rows(seed=1)}
    return fg.Federation.from_arrays(own, test=own)


def mlp(outputs=3):
    return fg.models.mlp(4, [5], outputs)


def three_steps(model, loss, optimizer=torch.optim.SGD, **settings):
    model = copy.deepcopy(model)
    steps = optimizer([each for each in model.parameters() if each.requires_grad], **settings)
    for _ in range(3):
        steps.zero_grad()
        loss(model).backward()
        steps.step()
    return model


def assert_same_weights(ours, theirs, tolerance=1e-5):
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=tolerance, rtol=0)


class ByKeyword(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.words, self.head = nn.Embedding(7, 4), nn.Linear(4, 3)

    def forward(self, words, present, age):
        assert (words.dtype, present.dtype, age.ndim) == (torch.int64, torch.bool, 1)
        return {"logits": self.head((self.words(words) * present[..., None]).sum(1) + age[:, None])}


@dataclass
class Output:
    logits: torch.Tensor


class ByMapping(ByKeyword):
    def forward(self, batch):
        return Output(super().forward(**batch)["logits"])


def mapped(count=24):
    x, y = rows(count)
    return {"words": (x.abs() * 2).long() % 7, "present": x > -1, "age": x[:, 0]}, y


@pytest.mark.parametrize("engine", ["batched", "reference"])
@pytest.mark.parametrize("kind", [ByKeyword, ByMapping])
def test_a_mapping_of_inputs_trains_as_in_pytorch(kind, engine):
    x, y = mapped()
    run = fg.train(alone(x, y), kind(), FedAvg(), lr=0.1, engine=engine, **WHOLE_BATCHES)
    plain = three_steps(
        ByKeyword(), lambda m: functional.cross_entropy(m(**x)["logits"], y), lr=0.1
    )
    assert_same_weights(run.global_model(), plain)
    assert run.score() == pytest.approx(float((plain(**x)["logits"].argmax(1) == y).float().mean()))


@dataclass(frozen=True)
class Distilling(fg.algorithms.Algorithm):
    def client_step(self, server, clients):
        def apart(step, context):
            older = step.inputs | {"age": step.inputs["age"] + context["years"]}
            return (step.outputs - step.frozen(context["teacher"], older).outputs).square().mean(1)

        context = {"teacher": clients.each(server.model), "years": clients.each(2.0)}
        rows = clients.descend(server.model, objective=apart, context=context)
        return fg.algorithms.Update(delta=rows - server.model)


def test_an_objective_gets_and_gives_mappings():
    x, y = mapped()
    run = fg.train(
        fg.Federation.from_arrays(dict.fromkeys("abcd", (x, y))),
        ByKeyword(),
        Distilling(),
        **WHOLE_BATCHES,
    )
    taught = ByKeyword()(**x | {"age": x["age"] + 2})["logits"].detach()
    plain = three_steps(
        ByKeyword(), lambda m: functional.mse_loss(m(**x)["logits"], taught), lr=0.05
    )
    assert run.engine == "batched"
    assert_same_weights(run.global_model(), plain)


def test_mappings_are_dealt_compared_and_saved(tmp_path):
    x = mapped(150)[0]
    y = (x["age"] > 0).long()
    federation = fg.data.federate(x, y, clients=3)
    assert [field.name for field in federation.fields] == ["age", "present", "words"]
    fg.compare(federation, ByKeyword(), algorithms=["fedavg"], rounds=4, lr=0.2, out=tmp_path)
    outputs = fg.load(tmp_path).global_model(model=ByKeyword())(**x)["logits"]
    assert (outputs.argmax(1) == y).float().mean() > 0.9


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"age": np.zeros(3)}, "3 of age, 24 of present"),
        ({"age": ["old"] * 24}, "'age' that is not numbers"),
        ({"age": np.zeros((24, 2))}, r"age \(real, shape \(2,\)\)"),
        ({"words": np.full((24, 4), 2**25)}, "would be rounded"),
        ({"words": [[1, 2], [3]] * 12}, "in 'words', do not form an array.*padding"),
    ],
)
def test_bad_mappings_are_refused_by_name(change, says):
    x, y = mapped()
    with pytest.raises(fg.FedgaugeError, match=says):
        fg.Federation.from_arrays({"a": (x, y), "b": (x | change, y)})


@pytest.mark.parametrize("ending", [nn.Identity(), nn.Sigmoid()])
def test_multi_label_targets_train_on_binary_cross_entropy(ending):
    x = rows()[0]
    y = (x[:, :3] > 0).long()
    y[0, 1] = -100
    known, model = y >= 0, mlp()
    run = fg.train(alone(x, y), nn.Sequential(model, ending), FedAvg(), lr=0.5, **WHOLE_BATCHES)
    loss = functional.binary_cross_entropy_with_logits
    plain = three_steps(model, lambda m: loss(m(x)[known], y[known].float()), lr=0.5)
    assert_same_weights(run.global_model()[0], plain)
    logits = plain(x).detach()[known]
    assert run.score() == pytest.approx(metrics.accuracy_score(y[known], logits > 0))
    assert run.score(metric="f1") == pytest.approx(metrics.f1_score(y[known], logits > 0))
    assert run.score(metric="auc") == pytest.approx(metrics.roc_auc_score(y[known], logits))


def test_multi_label_mistakes_are_named():
    x = rows()[0]
    given = alone(x, x[:, :3] > 0)
    with pytest.raises(fg.FedgaugeError, match="no and yes"):
        fg.train(given, mlp(), FedAvg(), class_weights=[1, 2, 5])
    with pytest.raises(fg.FedgaugeError, match=r"or \(3,\) for several"):
        fg.train(given, mlp(given.outputs), FedAvg())


def test_compare_builds_a_model_for_multi_label_targets():
    x = rows(150)[0]
    federation = fg.data.federate(x, (x[:, :3] > 0).long(), clients=3)
    result = fg.compare(federation, algorithms=["fedavg"], rounds=4, lr=0.3)
    assert result.summary["algorithms"]["fedavg"]["score"] > 0.9


@pytest.mark.parametrize("engine", ["fused", "batched", "reference"])
@pytest.mark.parametrize("algorithm", [FedAvg(), FedBABU()])
def test_adamw_is_pytorchs_and_spares_what_is_held_still(engine, algorithm):
    (x, y), model, settings = rows(), mlp(), {"lr": 0.05, "weight_decay": 0.5}
    chosen = {"optimizer": "adamw", "engine": engine, **settings, **WHOLE_BATCHES}
    run = fg.train(alone(x, y), model, algorithm, **chosen)
    model[-1].requires_grad_(algorithm == FedAvg())
    plain = three_steps(
        model, lambda m: functional.cross_entropy(m(x), y), torch.optim.AdamW, **settings
    )
    assert_same_weights(run.global_model(), plain)


def test_autocast_trains_as_pytorchs_does():
    (x, y), model = rows(), mlp()

    def loss(model):
        with torch.autocast("cpu", torch.bfloat16):
            return functional.cross_entropy(model(x), y)

    run = fg.train(alone(x, y), model, FedAvg(), lr=1.0, autocast="bfloat16", **WHOLE_BATCHES)
    assert_same_weights(run.global_model(), three_steps(model, loss, lr=1.0))
    exact = fg.train(alone(x, y), model, FedAvg(), lr=1.0, **WHOLE_BATCHES)
    assert (exact.global_model()[-1].weight - run.global_model()[-1].weight).abs().max() > 1e-4


def test_augment_changes_training_batches_and_not_scored_ones():
    (x, y), model = rows(), mlp()
    run = fg.train(alone(x, y), model, FedAvg(), lr=0.5, augment=torch.Tensor.neg_, **WHOLE_BATCHES)
    plain = three_steps(model, lambda m: functional.cross_entropy(m(-x), y), lr=0.5)
    assert_same_weights(run.global_model(), plain)
    expected = float(functional.cross_entropy(plain(x), y).detach())
    assert run.score(metric="log_loss") == pytest.approx(expected, abs=1e-5)


@dataclass(frozen=True)
class Own(fg.algorithms.Algorithm):
    def client_step(self, server, clients):
        return fg.algorithms.Update(delta=clients.descend(server.model) - server.model)


def test_augment_draws_from_the_seed_whatever_the_threads():
    model = nn.Sequential(nn.Unflatten(1, (1, 4)), nn.Conv1d(1, 3, 4), nn.Flatten())

    def draws(seed, threads):
        seen = []

        def noisy(x):
            seen.append((float(torch.rand(1)), np.random.random()))  # noqa: NPY002
            return x + seen[-1][0]

        fg.train(two_clients(), model, Own(), rounds=2, augment=noisy, seed=seed, threads=threads)
        return sorted(seen)

    state, first = torch.get_rng_state(), draws(0, 1)
    assert len(set(first)) == 2 * 3 * 4  # Clients, rounds with fine-tuning, and batches.
    assert draws(0, 2) == first
    assert not set(draws(1, 1)) & set(first)
    assert torch.equal(state, torch.get_rng_state())


def test_augment_gets_a_mapping_as_the_model_does():
    x, y = mapped()
    older = x | {"age": x["age"] + 1}
    settings = {"augment": lambda batch: batch | {"age": batch["age"] + 1}, **WHOLE_BATCHES}
    run = fg.train(alone(x, y), ByKeyword(), FedAvg(), **settings)
    expected = fg.train(alone(older, y), ByKeyword(), FedAvg(), **WHOLE_BATCHES)
    assert_same_weights(run.global_model(), expected.global_model())


def three_layers():
    torch.manual_seed(0)
    model = nn.Sequential()
    for name, layer in zip(("stem", "adapter", "head"), (4, 4, 3), strict=True):
        model.add_module(name, nn.Linear(4, layer))
    return model


@pytest.mark.parametrize("frozen", ["stem", "stem.*", ["stem.w*", "stem.bias"], "!adapter, !head"])
def test_frozen_names_train_as_requires_grad_does(frozen):
    (x, y), model = rows(), three_layers()
    run = fg.train(alone(x, y), model, FedAvg(), lr=0.1, frozen=frozen, **WHOLE_BATCHES)
    assert all(each.requires_grad for m in (model, run.global_model()) for each in m.parameters())
    model.stem.requires_grad_(False)
    plain = three_steps(model, lambda m: functional.cross_entropy(m(x), y), lr=0.1)
    assert_same_weights(run.global_model(), plain)
    assert run.bytes_sent == 2 * 4 * (20 + 15)


@pytest.mark.parametrize("algorithm", [FedPer(personal="adapter"), FedPer(shared="*, !adapter")])
def test_named_layers_stay_personal_and_the_rest_is_averaged(algorithm):
    federation, model = two_clients(), three_layers()
    run = fg.train(federation, model, algorithm, lr=0.1, **WHOLE_BATCHES)
    own = [
        three_steps(model, lambda m, x=x, y=y: functional.cross_entropy(m(x), y), lr=0.1)
        for x, y in (rows(), rows(seed=1))
    ]
    for client, trained in zip("ab", own, strict=True):
        assert_same_weights(run.personal_model(client).adapter, trained.adapter)
        mean = (own[0].head.weight + own[1].head.weight) / 2
        torch.testing.assert_close(run.personal_model(client).head.weight, mean)


@pytest.mark.parametrize(
    ("algorithm", "settings", "says"),
    [
        (FedAvg(), {"frozen": "steam"}, "'steam' fits none of the 6 names.*stem.weight"),
        (FedAvg(), {"frozen": "*"}, "no trainable parameters"),
        (FedAvg(), {"frozen": 3}, "patterns of names"),
        (FedRep(personal="stem"), {"frozen": "stem"}, "personal: 'stem' fits none"),
        (FedAvg(), {"autocast": "float16"}, "bfloat16"),
        (FedAvg(), {"autocast": "bfloat16", "engine": "batched"}, "autocast"),
        (FedAvg(), {"augment": "flip"}, "a function"),
        (FedAvg(), {"augment": torch.neg, "engine": "fused"}, "augment"),
        (FedAvg(), {"augment": lambda x: x[:, :2]}, r"shape \(16, 4\), not \(16, 2\)"),
        (fg.algorithms.Scaffold(), {"optimizer": "adamw"}, "cannot use Adam"),
    ],
)
def test_bad_settings_are_refused(algorithm, settings, says):
    with pytest.raises(fg.FedgaugeError, match=says):
        fg.train(two_clients(), three_layers(), algorithm, rounds=1, **settings)


def test_a_tied_weight_goes_by_either_name():
    model = three_layers()
    model.adapter.weight = model.stem.weight
    run = fg.train(
        two_clients(), model, FedPer(personal="adapter"), frozen="*, !adapter, !head", rounds=1
    )
    assert len(run.client_state("a")["private"]) == 16 + 4


def test_outputs_that_would_be_misread_are_refused():
    with pytest.raises(fg.FedgaugeError, match="return logits"):
        fg.train(two_clients(), nn.Sequential(mlp(), nn.Softmax(1)), FedAvg(), autocast="bfloat16")
    (halved := three_layers()).head.bfloat16()
    with pytest.raises(fg.FedgaugeError, match="weights that train must be float32"):
        fg.train(two_clients(), halved, FedAvg(), autocast="bfloat16")
    x, y = rows()
    one_hot = alone(x.view(-1, 4, 1), functional.one_hot(y, 4))
    with pytest.raises(fg.FedgaugeError, match="pass their argmax"):
        fg.train(one_hot, fg.models.linear((4, 1), 4), FedAvg())


def test_stacked_trials_keep_their_own_frozen_weights(tmp_path, monkeypatch):
    (tmp_path / "study.toml").write_text("""
        seeds = 3
        algorithms = ["fedavg"]
        data = { source = "digits", clients = 2, max_train_rows = 32 }
        model = { hidden = [8] }
        training = { rounds = 2, lr = 0.3, frozen = "1", engine = "batched" }
        tuning = { trials = 1 }
    """)

    def score(stacked):
        monkeypatch.setenv("FEDGAUGE_STACKED_TRIALS", stacked)
        result = fg.run_study(tmp_path / "study.toml", threads=1)
        return result.summary["algorithms"]["fedavg"]["metrics"]["log_loss"]

    assert score("4") == pytest.approx(score("1"), rel=1e-5)


def test_a_study_file_names_all_this_and_stores_frozen_weights_once(tmp_path):
    (tmp_path / "flips.py").write_text("def negated(x):\n    return -x\n")
    (tmp_path / "study.toml").write_text("""
        seeds = 1
        data = { source = "digits", clients = 3, max_train_rows = 60 }
        model = { hidden = [16] }
        tuning = { trials = 1 }
        [training]
        rounds = 3
        lr = 0.05
        optimizer = "adamw"
        frozen = ["1.weight"]
        augment = "flips.py:negated"
        autocast = "bfloat16"
        [algorithms]
        fedper = { personal = "*.bias" }
    """)
    result = fg.run_study(tmp_path / "study.toml", out=tmp_path / "out")
    assert result.summary["algorithms"]["fedper"]["score"] < 0.2  # It learned negated images.
    same_as = json.loads((tmp_path / "out/models/models.json").read_text())["same_as"]
    assert same_as["1/1.weight"] == same_as["2/1.weight"] == "0/1.weight"
    loaded = fg.load(tmp_path / "out").personal_model("2")
    assert torch.equal(loaded[1].weight, fg.models.mlp((1, 8, 8), [16], 10)[1].weight)
