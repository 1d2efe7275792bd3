"""Refits the chosen algorithm on all rows, once everything has been chosen and scored."""

from torch import Tensor, nn

from fedgauge.data.transforms.rebuild import all_clients, merge_into_training
from fedgauge.errors import FedgaugeError
from fedgauge.models.network import WithReadout
from fedgauge.results.model_files import SavedModels, describe_architecture
from fedgauge.selection.comparison import Comparison, Pick
from fedgauge.selection.procedure import needs_validation_rows, refit
from fedgauge.training.run import Run


def fit_final_models(
    comparison: Comparison, chosen: Pick | None, threads: int | None
) -> SavedModels:
    """`chosen` for known clients, and the best global model for any other."""
    if chosen is None:
        raise FedgaugeError("every algorithm diverged")
    federation = merge_into_training(comparison.federation, "validation", "test")
    if needs_validation_rows(chosen.attempt):
        federation = chosen.attempt.trial.federation

    def train(pick: Pick) -> Run:
        return refit(pick, federation).train(threads=threads)

    clients = list(all_clients(federation))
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
        return {
            "algorithm": pick.label,
            "settings": dict(pick.attempt.resolved),
            "architecture": describe_architecture(module, federation.input_shape),
        }

    if chosen.model == "personal":
        run = train(chosen)
        served: list[str] = []
        for client in clients:
            try:
                module = run.personal_model(client)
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
            if chosen.attempt.trial.algorithm.name != "knn_per":
                raise FedgaugeError(f"{chosen.label}'s personal models are more than weights")
            facts["last_layer"] = module.last_layer
    shared: dict[str, Tensor] = {}
    if fallback := chosen if chosen.model == "global" else comparison.best_global:
        run = train(fallback)
        if run.status == "ok" or fallback is chosen:
            module = run.global_model()
            shared, facts["global"] = _weights(module), about(fallback, module)
    return SavedModels(facts, personal, shared, chosen.attempt.trial.model)


def _weights(module: nn.Module) -> dict[str, Tensor]:
    """Copies, since safetensors refuses tied tensors."""
    return {name: value.cpu().contiguous().clone() for name, value in module.state_dict().items()}
