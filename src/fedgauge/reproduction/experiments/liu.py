"""Liu, Wang and Pei's table, and the controls that it lacks."""

from fedgauge.reproduction.claims import MORE, NO_MORE, TOLERANCE, claim, described
from fedgauge.reproduction.findings import NAMES, Found, Table, curves
from fedgauge.reproduction.points import Points

_SWITCH, _CONVERGED = 40, 56
_PUBLISHED = {"own": 90.62, "fedavg": 86.83, "fedprox": 89.25, "scaffold": 82.52}


def switching(points: Points) -> Found:
    point = points.at()
    last = point.settings.get("training.rounds", 0)
    baselines = ("fedavg", "fedprox", "scaffold")
    own = point.personal("fedavg", round=_SWITCH)
    rows = {"own": own} | {name: point.global_(name) for name in baselines}
    titles = {"own": f"FedAvg fine-tuned at round {_SWITCH}"} | NAMES
    leads = {f"over {NAMES[name]}": own - rows[name] for name in baselines}
    yield claim(f"Fine-tuning at round {_SWITCH} beats the three global models.", MORE, leads)
    pairs = (("fedprox", "fedavg"), ("fedavg", "scaffold"))
    leads = {f"{NAMES[one]} − {NAMES[other]}": rows[one] - rows[other] for one, other in pairs}
    yield claim("FedProx beats FedAvg, which beats SCAFFOLD.", MORE, leads)
    published = [(score - TOLERANCE, score + TOLERANCE) for score in _PUBLISHED.values()]
    measured = {titles[name]: rows[name] for name in _PUBLISHED}
    yield claim("The accuracies are those of Table 1.", published, measured, "%")
    late = {at: point.personal("fedavg", round=at) for at in (_CONVERGED, max(_CONVERGED, last))}
    leads = {f"round {_SWITCH} − round {at}": own - late[at] for at in late}
    yield claim("Switching before convergence beats switching after it.", MORE, leads)
    gain = {f"round {_SWITCH} − alone": own - point.personal("separate")}
    yield claim("It beats personalizing from the start, which is training alone.", MORE, gain)
    if last > _CONVERGED:
        since = rows["fedavg"] - point.global_("fedavg", round=_CONVERGED)
        gain = {f"round {last} − round {_CONVERGED}": since}
        yield claim(f"FedAvg has converged by round {_CONVERGED}.", NO_MORE, gain)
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
        {"": {label: point.curve("fedavg", column) for label, column in models.items()}},
    )
