import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics

from fedgauge.scoring.metrics import METRICS
from fedgauge.scoring.predictions import Predictions

SCORERS = METRICS["classification"] | METRICS["regression"]
SIZES = np.array([40, 0, 25, 60])


def each_client(function, outputs, targets):
    pieces = zip(*(np.split(a, np.cumsum(SIZES)[:-1]) for a in (outputs, targets)), strict=True)
    return [function(t, o) if len(t) else np.nan for o, t in pieces]


@pytest.mark.parametrize("classes", [2, 4])
def test_classification_metrics_equal_scikit_learns(classes):
    rng = np.random.default_rng(0)
    targets = rng.integers(classes, size=SIZES.sum())
    outputs = np.eye(classes)[targets] + rng.normal(size=(len(targets), classes))
    outputs[::3] = outputs[0]  # Ties, for AUC.
    average = "binary" if classes == 2 else "macro"
    expected = {
        "accuracy": lambda t, o: metrics.accuracy_score(t, o.argmax(1)),
        "balanced_accuracy": lambda t, o: metrics.balanced_accuracy_score(t, o.argmax(1)),
        "f1": lambda t, o: metrics.f1_score(t, o.argmax(1), average=average),
        "log_loss": lambda t, o: metrics.log_loss(t, softmax(o, 1)),
        "auc": lambda t, o: metrics.roc_auc_score(np.eye(classes)[t], softmax(o, 1)),
    }
    for name, function in expected.items():
        found = SCORERS[name].per_client(Predictions(outputs, targets, SIZES))
        np.testing.assert_allclose(found, each_client(function, outputs, targets), err_msg=name)


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("rmse", metrics.root_mean_squared_error),
        ("mse", metrics.mean_squared_error),
        ("mae", metrics.mean_absolute_error),
        ("r2", metrics.r2_score),
    ],
)
def test_regression_metrics_equal_scikit_learns(name, function):
    targets, noise = np.random.default_rng(0).normal(size=(2, SIZES.sum()))
    outputs = (targets + noise)[:, None]
    found = SCORERS[name].per_client(Predictions(outputs, targets, SIZES))
    np.testing.assert_allclose(found, each_client(function, outputs, targets))


def guessed(guesses, targets, sizes):
    return Predictions(np.eye(2)[guesses], np.array(targets), np.array(sizes))


def test_accuracy_flatters_a_constant_guess_and_balanced_accuracy_does_not():
    given = guessed([0] * 100, [0] * 99 + [1], [100])
    assert SCORERS["accuracy"].overall(given) == 0.99
    assert SCORERS["balanced_accuracy"].overall(given) == 0.5


def test_pooled_f1_differs_from_the_client_mean_and_one_class_has_no_auc():
    given = guessed([1] * 10 + [0, 0], [1] * 9 + [0, 1, 1], [11, 1])
    assert SCORERS["f1"].overall(given, "pooled") == pytest.approx(18 / 21)
    assert SCORERS["f1"].overall(given) == pytest.approx(0.45)
    assert np.isnan(SCORERS["auc"].per_client(given)[1])


def test_the_worst_tenth_of_an_error_is_its_largest():
    given = Predictions(np.array([[1.0], [2], [4]]), np.array([1.0, 2, 3]), np.array([2, 1]))
    assert SCORERS["rmse"].overall(given, "pooled") == pytest.approx(3**-0.5)
    assert SCORERS["rmse"].overall(given, "worst_tenth") == 1
