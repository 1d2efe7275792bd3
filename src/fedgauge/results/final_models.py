"""Refits the chosen candidate on all rows, once everything has been chosen and scored."""

from torch import Tensor, nn

from fedgauge.algorithms.knn_per import _Memory
from fedgauge.data.transforms.rebuild import merge_into_training
from fedgauge.errors import FedgaugeError
from fedgauge.learners import Fitted
from fedgauge.models.network import WithReadout
from fedgauge.results.model_files import SavedModels, describe_architecture
from fedgauge.selection.choosing import Pick
from fedgauge.selection.comparison import Comparison
from fedgauge.sites.simulated import SimulatedSites
from fedgauge.sites.sites import Sites
from fedgauge.training.loop import Runtime


def fit_final_models(
    comparison: Comparison, chosen: Pick | None, threads: int | None
) -> SavedModels:
    """`chosen` for known clients, and the best global model for any other."""
    if chosen is None:
        raise FedgaugeError("every algorithm diverged")
    sites: Sites = SimulatedSites(merge_into_training(comparison.federation, "validation", "test"))
    if chosen.attempt.learner.reads_validation_rows:
        sites = chosen.fold.choosing()
    federation = sites.gathered()

    def fit(pick: Pick) -> Fitted:
        return pick.learner_for(sites.about, pick.attempt.seed).fit_under(sites, Runtime(threads))

    clients = [*sites.about.clients, *sites.about.unseen]
    blanks: dict[str, nn.Module] = {}
    personal: dict[str, Tensor] = {}
    facts: dict[str, object] = {
        "task": federation.task,
        "class_names": list(federation.class_names),
        "target_scale": vars(federation.target_scale),
        "preprocessing": federation.origin.preprocessing,
        "clients": clients,
        "personal": None,
        "global": None,
    }

    def about(pick: Pick, module: nn.Module) -> dict[str, object]:
        blanks[pick.model] = module
        return {
            "algorithm": pick.label,
            "settings": dict(pick.attempt.resolved),
            "architecture": describe_architecture(module, federation.input_shape),
        }

    if chosen.model == "personal":
        fitted = fit(chosen)
        served: list[str] = []
        for client in clients:
            try:
                module = fitted.module(client)
            except FedgaugeError:
                if client in federation.train:
                    raise
                continue  # An unseen client whose personalizing diverges gets the global model.
            personal |= {f"{len(served)}/{name}": v for name, v in _weights(module).items()}
            served.append(client)
        facts["clients"] = served
        facts["personal"] = about(
            chosen, module.model if isinstance(module, WithReadout) else module
        )
        if isinstance(module, WithReadout):
            if not isinstance(module.readout, _Memory):
                raise FedgaugeError(f"{chosen.label}'s personal models are more than weights")
            facts["last_layer"] = module.last_layer
    shared: dict[str, Tensor] = {}
    if fallback := chosen if chosen.model == "global" else comparison.best_global:
        try:
            module = fit(fallback).module(None)
            shared, facts["global"] = _weights(module), about(fallback, module)
        except FedgaugeError:
            if fallback is chosen:
                raise
    return SavedModels(facts, personal, shared, blanks)


def _weights(module: nn.Module) -> dict[str, Tensor]:
    """Copies, since safetensors refuses tied tensors."""
    return {name: value.cpu().contiguous().clone() for name, value in module.state_dict().items()}
