"""The learners for tables, from a file to the advice, the saved models and the advised study."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LinearRegression
from study_cases import command, table
from table_cases import rows

import fedgauge as fg
from fedgauge.selection import shortlist

QUICK = {"client": "site", "target": "y", "split": "part", "rounds": 2, "lr": 0.1, "threads": 1}

pytestmark = pytest.mark.filterwarnings("ignore::fedgauge.FedgaugeWarning")


@pytest.fixture(autouse=True)
def without_page(monkeypatch):
    monkeypatch.setattr(fg.Result, "_report_files", lambda *_: {})


def split(frame):
    return frame.assign(part=np.resize(["train"] * 3 + ["validation", "test"], len(frame)))


def saved(frame, folder, **options):
    split(frame).to_csv(path := folder / "rows.csv", index=False)
    fg.compare(path, out=folder / "out", **QUICK | options)
    return fg.load(folder / "out")


def test_a_category_of_many_levels_is_learnt_saved_and_predicted(tmp_path):
    """Each client sees an item once, so only federating can learn its effect."""
    rng = np.random.default_rng(0)
    effects, (site, item) = rng.normal(size=300), np.divmod(np.arange(6 * 300), 300)
    frame = pd.DataFrame({"site": site, "item": [f"i{each}" for each in item]})
    truth = 10 + 3 * site + effects[item]
    frame["y"] = truth + 0.05 * rng.normal(size=len(site))
    order = np.argsort((item + site) % 300 + 300 * site)  # An item's part differs between sites.
    result = saved(frame.loc[order], tmp_path, algorithms=["mixed"])

    assert (result.verdict, result.recommended) == ("federate_and_personalize", "mixed")
    assert result.summary["federation"]["score"] < 0.1
    assert result.summary["algorithms"]["separate"]["score"] == pytest.approx(1, abs=0.15)
    assert result.predict(frame)["prediction"].to_numpy() == pytest.approx(truth, abs=0.1)
    strangers = pd.DataFrame({"site": [99, 0], "item": ["i7", "never seen"]})
    expected = [17.5 + effects[7], 10 + effects.mean()]
    assert result.predict(strangers)["prediction"].tolist() == pytest.approx(expected, abs=0.15)

    whole = fg.data.table(frame, client="site", target="y", validation_share=0, test_share=0)
    assert whole.input_shape == (100,)
    x, levels = (torch.tensor(each[:300]) for each in (whole.train.x, whole.train.levels))
    model, y = result.personal_model("0"), torch.tensor(whole.train.y[:300]).reshape(-1, 1)
    has_input = x.amax(dim=1) > 0
    assert model(x, levels) == pytest.approx(y, abs=0.05)
    assert torch.equal(model(x)[has_input], model(x, levels)[has_input])
    assert len(model(x)[~has_input].unique()) == 1


@pytest.mark.parametrize("classes", [2, 3])
def test_boosting_is_advised_for_a_rule_that_no_sum_can_follow(classes, tmp_path, capsys):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(1500, 4))).add_prefix("x")
    frame["site"] = np.repeat(np.arange(30), 50)
    crossed = (frame.x0 > 0.4) ^ (frame.x1 > -0.4)
    frame["y"] = np.where(crossed, "p", np.where((frame.x2 > 0) & (classes > 2), "q", "r"))
    result = saved(frame, tmp_path, algorithms=["mixed", "boosting"])
    assert (result.verdict, result.recommended) == ("federate", "boosting")
    assert result.summary["federation"]["score"] > 0.95
    assert "coefficients" not in result.tables

    frame.drop(columns="y").to_csv(new := tmp_path / "new.csv", index=False)
    command(capsys, "predict", result.folder, new, "--out", out := tmp_path / "predicted.csv")
    assert (pd.read_csv(out)["prediction"] == frame["y"]).mean() > 0.97
    status, printed, _ = command(
        capsys, "run", result.folder / "advised.toml", "--json", "--out", tmp_path / "again"
    )
    again = json.loads(printed)["algorithms"]["boosting"]
    assert (status, again["trials"], again["score"] > 0.95) == (0, 1, True)


def test_clients_share_the_saved_trees_and_a_later_kind_is_refused(tmp_path):
    frame = rows(sites=20, each=50).assign(
        y=lambda f: 5.0 * ((f.a > 0.5) & (f.b > 0)) + 2 * (f.site > 9) + f.y / 50
    )
    result = saved(frame, tmp_path, algorithms=["boosting"])
    first, last = result.personal_model("0"), result.personal_model("19")
    assert first.sides.data_ptr() == last.sides.data_ptr()
    assert (result.folder / "models/personal.safetensors").stat().st_size < 3 * first.sides.nbytes
    x = torch.zeros(1, 5)
    assert last(x) > first(x)

    path = result.folder / "models/models.json"
    path.write_text(path.read_text().replace("boosted_trees", "later"))
    with pytest.raises(fg.FedgaugeError, match="unknown kind 'later'; upgrade"):
        fg.load(result.folder).personal_model("0")


@pytest.mark.parametrize("algorithm", ["mixed", "fedavg"])
def test_coefficients_are_those_of_least_squares_in_the_columns_units(algorithm):
    frame = table(40, 15, features=3).eval("x1 = 100 * x1 + 500")
    frame["colour"] = np.resize(["red", "blue", "red", "green", "red", "red", "blue"], len(frame))
    frame["y"] += frame["colour"].map({"red": 0, "blue": 2, "green": -1})
    options = QUICK | {"algorithms": [algorithm], "rounds": 40, "lr": 0.02, "switch": None}
    found = fg.compare(split(frame), **options).tables["coefficients"]
    found = found[found["client"].isna()].set_index("column").drop("(intercept)")

    design = pd.get_dummies(frame.drop(columns=["site", "y"]), prefix_sep=" is ", dtype=float)
    design = design.drop(columns="colour is red")
    fit = LinearRegression().fit(design, frame["y"])
    errors = 0.5 * np.sqrt(np.diag(np.linalg.inv(design.cov() * len(design))))
    found = found.loc[design.columns]
    assert (abs(found["coefficient"] - fit.coef_) < errors).all()
    halves = (found["approximate_high"] - found["approximate_low"]).to_numpy() / 2
    assert halves == pytest.approx(1.96 * errors, rel=0.25)


RULES = {
    "guess": lambda x, noise: noise,
    "linear": lambda x, noise: x.sum(axis=1) + noise,
    "curves": lambda x, noise: 1.5 * abs(x).sum(axis=1) + 0.3 * noise,
    "boosting": lambda x, noise: 5.0 * ((x[:, 0] > 0.5) & (x[:, 1] > -0.5)) + 0.1 * noise,
}


@pytest.mark.parametrize("family", RULES)
def test_a_client_alone_takes_the_family_that_suits_its_rule(family):
    frame, noise = table(3, 400, features=4), np.random.default_rng(1).normal(size=1200)
    frame["y"] = RULES[family](frame.filter(like="x").to_numpy(), noise)
    summary = fg.compare(split(frame), algorithms=["fedavg"], **QUICK).summary
    assert summary["method"]["model"]["alone"] == family
    assert summary["algorithms"]["separate"]["score"] < {"boosting": 0.7, "curves": 0.4}.get(
        family, 1.1
    )


def test_noise_at_sites_far_apart_is_no_reason_to_federate():
    frame = table(12, 40, features=20)
    rng, site = np.random.default_rng(1), np.repeat(np.arange(12), 40)
    frame["y"] = 5 * rng.normal(size=12)[site] + rng.normal(size=len(frame))
    result = fg.compare(split(frame), algorithms=["mixed", "boosting", "fedavg"], **QUICK)
    assert not result.verdict.startswith("federate")
    assert result.summary["method"]["model"]["alone"] == "guess"
    assert "the inputs may predict nothing" in repr(result)


def test_a_grid_goes_on_past_its_best_end_unless_the_user_gave_it(monkeypatch):
    monkeypatch.setattr(shortlist, "_RATES", (1e-4, 1e-3))
    options = {key: QUICK[key] for key in QUICK if key != "lr"} | {"algorithms": ["fedavg"]}

    def chosen(**given):
        entry = fg.compare(split(table(6, 30)), **options, **given).summary["algorithms"]["fedavg"]
        return entry["settings"]["lr"], entry["at_edge"]

    rate, edges = chosen()
    assert (rate >= 0.01, edges) == (True, [])
    assert chosen(lr=[1e-4, 1e-3]) == (1e-3, ["lr"])


@pytest.mark.parametrize("role", ["group", "time"])
def test_few_groups_or_moments_do_not_leave_a_client_guessing(role):
    frame = table(2, 300, features=1, opposed=True).assign(unit=np.arange(600) // 30 % 10 + 0.5)
    frame["y"] += np.random.default_rng(1).normal(size=600)
    options = {key: QUICK[key] for key in QUICK if key != "split"}
    summary = fg.compare(frame, algorithms=["mixed"], **options, **{role: "unit"}).summary
    assert summary["algorithms"]["separate"]["score"] == pytest.approx(1.25**0.5, rel=0.08)
    assert not summary["verdict"].startswith("federate")


def test_a_fold_does_not_mirror_a_tiny_clients_classes():
    """Labels are coin tosses, so a client's own majority is right half the time, and no more."""
    frame = table(200, 10, features=1).assign(y=np.random.default_rng(1).random(2000) > 0.5)
    options = {key: QUICK[key] for key in QUICK if key != "split"}
    summary = fg.compare(frame, algorithms=["fedavg"], **options).summary
    assert summary["references"]["guess"]["score"] == pytest.approx(0.5, abs=0.04)
