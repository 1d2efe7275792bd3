"""Refits the chosen candidate on all rows, once everything has been chosen and scored."""

from contextlib import nullcontext, suppress

import pandas as pd
from torch import Tensor, nn

from fedgauge.algorithms.knn_per import _Memory
from fedgauge.data.transforms.rebuild import merge_into_training
from fedgauge.errors import FedgaugeError
from fedgauge.learners import Fitted
from fedgauge.learners.additive.coefficients import coefficient_table
from fedgauge.learners.table_model import TableModel
from fedgauge.models.network import WithReadout
from fedgauge.results.fitted_rows import FittedRows
from fedgauge.results.model_files import SavedModels, describe_architecture
from fedgauge.selection.choosing import Pick
from fedgauge.selection.procedure import Comparison
from fedgauge.sites.simulated import SimulatedSites
from fedgauge.sites.sites import Sites
from fedgauge.training.loop import Runtime


def fit_final_models(
    comparison: Comparison, chosen: Pick | None, threads: int | None
) -> tuple[SavedModels, pd.DataFrame | None]:
    """`chosen` for known clients, and the best global model for any other.

    The coefficients of `chosen` come with them, if it is linear.
    """
    if chosen is None:
        raise FedgaugeError("every algorithm diverged")
    sites: Sites = SimulatedSites(merge_into_training(comparison.federation, "validation", "test"))
    if chosen.attempt.learner.reads_validation_rows:
        sites = chosen.fold.choosing()
    federation = sites.gathered()

    def fit(pick: Pick) -> Fitted:
        return pick.learner_for(sites.about, pick.attempt.seed).fit_under(sites, Runtime(threads))

    facts: dict[str, object] = {
        "task": federation.task,
        "class_names": list(federation.class_names),
        "target_scale": vars(federation.target_scale),
        "preprocessing": federation.origin.preprocessing,
        "clients": (clients := [*sites.about.clients, *sites.about.unseen]),
        "personal": None,
        "global": None,
    }
    saved = SavedModels(facts, {}, {}, fitted_rows=FittedRows.of(federation))

    def describe(pick: Pick, module: nn.Module) -> None:
        saved.blanks[pick.model] = module
        facts[pick.model] = {
            "algorithm": pick.label,
            "settings": dict(pick.attempt.resolved),
            "architecture": describe_architecture(module, federation.input_shape),
        }

    fitted = fit(chosen)
    if chosen.model == "personal":
        served: list[str] = []
        for client in clients:
            # An unseen client whose personalizing diverges gets the global model.
            with nullcontext() if client in federation.train else suppress(FedgaugeError):
                saved.personal.update(_weights(module := fitted.module(client), f"{len(served)}/"))
                served.append(client)
        facts["clients"] = served
        if isinstance(module, WithReadout):
            if not isinstance(module.readout, _Memory):
                raise FedgaugeError(f"{chosen.label}'s personal models are more than weights")
            facts["last_layer"], module = module.last_layer, module.model
        describe(chosen, module)
    if fallback := chosen if chosen.model == "global" else comparison.best_global:
        with nullcontext() if fallback is chosen else suppress(FedgaugeError):
            module = (fitted if fallback is chosen else fit(fallback)).module(None)
            describe(fallback, module)
            saved.shared.update(_weights(module))
    return saved, coefficient_table(fitted, chosen.model, sites, federation)


def _weights(module: nn.Module, prefix: str = "") -> dict[str, Tensor]:
    """A network's are copied, since they can change. Table models go on sharing theirs."""
    is_fixed = isinstance(module, TableModel)
    return {
        prefix + k: each.to("cpu", copy=not is_fixed) for k, each in module.state_dict().items()
    }
