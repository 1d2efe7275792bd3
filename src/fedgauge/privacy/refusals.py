"""Refuses a private run in which anything would leave a client without noise."""

from fedgauge.algorithms.core import Algorithm, Setup
from fedgauge.algorithms.registry import BUILT_IN
from fedgauge.errors import FedgaugeError
from fedgauge.settings import Privacy, Settings
from fedgauge.switch import AtRound

_WHY = {
    "row": "its clients do more with their rows than noised gradient steps",
    "client": "its server needs more than the clipped mean change to one model",
}


def refusal(algorithm: Algorithm, unit: str, why: str) -> FedgaugeError:
    able = ", ".join(name for name, each in BUILT_IN.items() if unit in each.private_units)
    return FedgaugeError(
        f"{algorithm.name} cannot train with privacy for each {unit}: {why}; choose from: {able}"
    )


def check_protectable(
    setup: Setup, algorithm: Algorithm, settings: Settings, privacy: Privacy
) -> None:
    unit = privacy.unit
    if unit not in algorithm.private_units:
        is_ours = type(algorithm).__module__.startswith("fedgauge.")
        raise refusal(algorithm, unit, _WHY[unit] if is_ours else "its private_units lack that")
    if unit == "client" and (algorithm.needs_every_row or algorithm.takes_part != "sampled"):
        raise refusal(algorithm, unit, _WHY[unit])
    if algorithm.in_lockstep:
        raise refusal(algorithm, unit, "its clients see one another's steps")
    obstacles = [
        (
            not isinstance(settings.switch, AtRound | None),
            "this switch rule, which reads the clients' scores; fix the round with switch.AtRound",
        ),
        (
            isinstance(settings.class_weights, str),
            'class_weights="balanced", which counts the labels; give the weights as numbers',
        ),
        (
            settings.clients_choose_length,
            "FineTune(per_client=True), for which clients share their scores; fix the length",
        ),
        (
            setup.layout.has_buffers,
            "a model that keeps statistics of its rows, as BatchNorm does; use GroupNorm or "
            "LayerNorm",
        ),
        (
            unit == "row" and setup.engine.network.traits.couples_examples,
            "a model that mixes the rows of a batch, as BatchNorm does; use GroupNorm or LayerNorm",
        ),
        (
            unit == "row" and setup.federation.drift is not None,
            "drift, where one row decides when others are used; protect whole clients",
        ),
        (
            unit == "client" and callable(settings.participation),
            "a function that names the clients, who must be sampled at random; give a share",
        ),
    ]
    for stands, what in obstacles:
        if stands:
            raise FedgaugeError(f"privacy cannot cover {what}")
