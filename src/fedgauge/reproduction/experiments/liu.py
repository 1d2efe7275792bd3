"""Liu, Wang and Pei's table, and the controls that it lacks."""

from collections.abc import Iterator

from fedgauge.reproduction.claims import MORE, NO_MORE, TOLERANCE, check, claim, described, joined
from fedgauge.reproduction.findings import NAMES, Finding, Table, curves
from fedgauge.reproduction.points import Points

_SWITCH, _CONVERGED = 40, 56
_PUBLISHED = {"own": 90.62, "fedavg": 86.83, "fedprox": 89.25, "scaffold": 82.52}


def switching(points: Points) -> Iterator[Finding]:
    point = points.at()
    last = point.settings.get("training.rounds", 0)
    baselines = ("fedavg", "fedprox", "scaffold")
    own = point.personal("fedavg", round=_SWITCH)
    rows = {"own": own} | {name: point.global_(name) for name in baselines}
    titles = {"own": f"FedAvg fine-tuned at round {_SWITCH}"} | NAMES
    yield claim(
        f"Fine-tuning at round {_SWITCH} beats the three global models.",
        MORE,
        {f"over {NAMES[name]}": own - rows[name] for name in baselines},
    )
    yield claim(
        "FedProx beats FedAvg, which beats SCAFFOLD.",
        MORE,
        {
            "FedProx − FedAvg": rows["fedprox"] - rows["fedavg"],
            "FedAvg − SCAFFOLD": rows["fedavg"] - rows["scaffold"],
        },
    )
    yield joined(
        "The accuracies are those of Table 1.",
        (
            check(titles[name], rows[name], (score - TOLERANCE, score + TOLERANCE), "%")
            for name, score in _PUBLISHED.items()
        ),
    )
    late = sorted({_CONVERGED, max(_CONVERGED, last)})
    yield claim(
        "Switching before convergence beats switching after it.",
        MORE,
        {f"round {_SWITCH} − round {at}": own - point.personal("fedavg", round=at) for at in late},
    )
    yield claim(
        "It beats personalizing from the start, which is training alone.",
        MORE,
        {f"round {_SWITCH} − alone": own - point.personal("separate")},
    )
    if last > _CONVERGED:
        since = rows["fedavg"] - point.global_("fedavg", round=_CONVERGED)
        yield claim(
            f"FedAvg has converged by round {_CONVERGED}.",
            NO_MORE,
            {f"round {last} − round {_CONVERGED}": since},
        )
    controls = {
        f"{NAMES[name]} fine-tuned at round {last}": point.personal(name) for name in baselines
    } | {"Training alone": point.personal("separate")}
    yield Table(
        caption="Test accuracy, as a mean over all clients: the paper's rows, then the controls.",
        headings=["", "Paper", "Measured", "Lead over the first row"],
        rows=[
            [title, paper, described(scores, "%"), "" if scores is own else described(scores - own)]
            for title, paper, scores in [
                *((titles[name], f"{score}%", rows[name]) for name, score in _PUBLISHED.items()),
                *((title, "", scores) for title, scores in controls.items()),
            ]
        ],
    )
    models = {"Fine-tuned": "personal_test", "Global": "global_test"}
    yield curves(
        "switch-curve",
        "What switching after each round would have given, in one run of FedAvg for each seed.",
        "Test accuracy (%)",
        {"": {label: point.curve("fedavg", column) for label, column in models.items()}},
    )
