"""`inspect` on data whose heterogeneity is known by construction."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import fedgauge as fg
from fedgauge.data import inspect


def teacher(**dials):
    settings = {"model_similarity": 1, "clients": 12, "unseen_clients": 0, "test_rows": 4}
    return fg.data.teacher(**settings | dials)


def federation(draw, clients=4, task="classification", seed=0):
    rng = np.random.default_rng(seed)
    return fg.Federation.from_arrays({c: draw(rng, c) for c in range(clients)}, task=task)


def noise(rows, classes=2, columns=3):
    return lambda rng, _: (rng.normal(size=(rows, columns)), rng.integers(classes, size=rows))


def rising(effects):
    return all(np.diff(effects) > 0)


def test_input_shift_rises_with_its_dial():
    assert rising([inspect(teacher(input_shift=dial)).input_shift.effect for dial in (0, 3, 30)])


def test_disagreement_rises_with_its_dial_and_is_not_input_shift():
    found = [inspect(teacher(model_similarity=dial, clients=30)) for dial in (1, 0.85, 0.6)]
    assert rising([one.disagreement.effect for one in found])
    assert found[-1].scenario == "B.2"
    assert found[-1].input_shift.effect < 0.01


def test_label_skew_rises_with_its_dial_and_is_not_input_shift():
    shares = (0, 0.4, 0.8)
    found = [inspect(fg.data.digits(partition="sorted_share", sorted_share=s)) for s in shares]
    assert rising([one.label_skew.effect for one in found])
    assert found[-1].scenario == "B.1"
    assert found[-1].input_shift.effect < 0.01


def test_shuffled_labels_are_disagreement_alone():
    found = inspect(fg.data.shuffle_labels(fg.data.digits(), model_similarity=0.5))
    assert found.scenario == "B.2"
    assert max(found.label_skew.effect, found.input_shift.effect) < 0.01


def test_opposite_slopes_disagree_but_offsets_are_base_rates():
    def line(slope, offset):
        def draw(rng, client):
            x = rng.normal(size=(150, 2))
            return x, (slope**client) * x[:, 0] + offset * client + rng.normal(size=150)

        return inspect(federation(draw, task="regression"))

    assert line(slope=-1, offset=0).disagreement.status == "found"
    offsets = line(slope=1, offset=0.7)
    assert (offsets.base_rates.status, offsets.disagreement.status) == ("found", "not found")


def test_label_skew_that_inputs_cause_is_said_to_be_so():
    found = inspect(teacher(input_shift=30))
    assert (found.label_skew.status, found.base_rates.status) == ("found", "not found")
    assert "result of the input shift" in found.base_rates.sentence


def curved_rule_and_shifted_inputs(rng, _):
    x = rng.normal(size=(80, 3)) + 0.7 * rng.normal(size=3)
    return x, 1 * (rng.random(80) < expit(4 * np.sin(3 * x[:, 0]) + 2 * x[:, 1] * x[:, 2]))


def skewed_labels(rng, _):
    y = rng.choice(3, 80, p=rng.dirichlet([1, 1, 1]))
    return 2 * np.eye(3)[y] + rng.normal(size=(80, 3)), y


@pytest.mark.parametrize(
    ("draw", "clients"),
    [(curved_rule_and_shifted_inputs, 4), (skewed_labels, 4), (noise(8, classes=10), 30)],
)
def test_false_alarms_of_disagreement_are_rare(draw, clients):
    found = [inspect(federation(draw, clients, seed=seed), seed=seed) for seed in range(20)]
    statuses = [one.disagreement.status for one in found]
    assert "not identifiable" not in statuses
    # At a true rate of 5%, five or more of 20 has a chance of 0.3%.
    assert statuses.count("found") <= 4


def test_without_overlap_disagreement_is_not_identifiable():
    def far_apart(rng, client):
        x = rng.normal(size=(100, 2))
        return x + 50 * client, 1 * (x[:, 0] * (-1) ** client > 0)

    found = inspect(federation(far_apart))
    assert (found.scenario, found.overlap) == (None, 0)
    assert found.input_shift.status == "found"
    written = json.loads(json.dumps(found.to_dict(), allow_nan=False))["disagreement"]
    assert (written["status"], written["effect"], written["p_value"]) == (
        "not identifiable",
        None,
        None,
    )
    assert "Disagreement (not identifiable)" in repr(found)


def test_with_one_class_each_input_shift_cannot_be_told_from_label_skew():
    found = inspect(federation(lambda rng, c: (rng.normal(size=(40, 2)) + c, np.full(40, c))))
    assert found.label_skew.effect == pytest.approx(1)
    assert found.input_shift.status == found.disagreement.status == "not identifiable"


@pytest.mark.parametrize(("clients", "rows"), [(1, 1), (1, 50), (4000, 1)])
def test_nothing_is_claimed_with_nothing_to_compare(clients, rows):
    found = inspect(federation(noise(rows), clients))
    assert {one.status for one in found.measures.values()} == {"not identifiable"}


def test_empty_one_row_and_one_class_clients_do_not_hide_disagreement():
    def draw(rng, client):
        x = rng.normal(size=([0, 1, 30, 100, 100][client], 2))
        return x, 1 * (x[:, 0] * [0, 0, 0, 1, -1][client] > 0)

    found = inspect(federation(draw, clients=5))
    assert (found.clients_measured, found.scenario) == (4, "B.2")


def test_constant_inputs_show_no_shift():
    found = inspect(federation(lambda rng, _: (np.full((40, 40), 0.1), rng.integers(2, size=40))))
    assert (found.input_shift.effect, found.input_shift.p_value) == (0, 1)


def test_large_federations_are_subsampled_and_say_so():
    found = inspect(federation(noise(5), clients=4000))
    assert (found.rows_measured, found.clients_measured) == (4000, 800)
    assert "4,000 of the 20,000 training rows" in found.sentences[-1]


def test_only_training_rows_and_the_seed_matter():
    data = teacher(input_shift=3)
    blanked = {
        part: replace(data.parts[part], x=data.parts[part].x * np.nan, y=data.parts[part].y * 0)
        for part in ("validation", "test")
    }
    assert inspect(replace(data, **blanked), seed=1) == inspect(data, seed=1) != inspect(data)


def test_units_of_a_column_do_not_matter():
    data = federation(curved_rule_and_shifted_inputs)
    rescaled = replace(data, train=replace(data.train, x=data.train.x * [1e6, 1, 1e-6] + 7))
    assert inspect(rescaled).input_shift.effect == pytest.approx(inspect(data).input_shift.effect)


def test_scenarios_a_and_c_follow_from_how_the_federation_is_set_up():
    data = teacher(input_shift=10)
    assert inspect(data).scenario == "B.1"
    assert inspect(fg.data.pool_targets(data)).scenario == "A"
    assert inspect(fg.data.add_drift(data, phases=2, rounds_per_phase=5)).scenario == "C"


def repeated_people(seed, opposed=False):
    """Four sites of 60 people with 20 identical rows each. All follow one rule, unless opposed."""
    rng = np.random.default_rng(seed)
    people = pd.DataFrame(rng.normal(size=(240, 2)), columns=["u", "v"])
    people = people.assign(site=np.arange(240) % 4, person=np.arange(240))
    sign = np.where(opposed & (people.site < 2), -1, 1)
    people["y"] = rng.random(240) < expit(4 * sign * people.u)
    rows = people.loc[people.index.repeat(20)]
    return fg.data.table(rows, client="site", target="y", group="person")


def test_copies_of_each_person_do_not_make_like_clients_differ():
    found = [inspect(repeated_people(seed)) for seed in range(5)]
    alarms = [measure.status == "found" for each in found for measure in each.measures.values()]
    # Of twenty tests at 5%, more than three would raise an alarm once in sixty times.
    assert sum(alarms) <= 3
    assert found[0].rows_measured == repeated_people(0).train.unit_count
    assert "one of each" in found[0].notes[0]


def test_opposed_clients_are_still_found_among_repeated_people():
    assert inspect(repeated_people(0, opposed=True)).scenario == "B.2"


def test_bad_arguments_are_refused():
    data = federation(noise(5))
    with pytest.raises(fg.FedgaugeError, match="takes a Federation, not dict"):
        inspect({})
    with pytest.raises(fg.FedgaugeError, match="seed"):
        inspect(data, seed=0.5)
    with pytest.raises(fg.FedgaugeError, match="no training rows"):
        inspect(replace(data, train=data.train.where(False)))


def test_importing_loads_no_heavy_library():
    check = (
        "import sys, fedgauge.data.heterogeneity;"
        "print(sorted({'scipy', 'sklearn', 'pandas'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", check], text=True).strip() == "[]"
