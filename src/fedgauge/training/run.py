"""The result of training one algorithm once."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np
import torch
from torch import nn

from fedgauge.data.split import Indices
from fedgauge.engines.threads import own_modes
from fedgauge.errors import FedgaugeError, check_choice, unknown
from fedgauge.models.network import Mixture, WithReadout
from fedgauge.scoring.metrics import METRICS, Weighting
from fedgauge.scoring.predictions import MODELS, Group, Model
from fedgauge.sites.evaluator import SCORED_PARTS
from fedgauge.sites.trainees import Trainees
from fedgauge.switch import Switch
from fedgauge.training.history import History, Record
from fedgauge.training.rounds import Progress

if TYPE_CHECKING:
    import pandas as pd


class Run:
    """The scores, models and costs of one call of `fedgauge.train`.

    Scores and models are those at `switch_round`. `status` is "ok" or "diverged"; a run that
    diverged, in `diverged_round`, has neither. `engine` and `metric` name those that were used.
    """

    def __init__(
        self,
        trainees: Trainees,
        progress: Progress,
        history: History,
        final: Record | None,
        chosen: Progress | None = None,
        switch: Switch | None = None,
    ) -> None:
        self._trainees, evaluator = trainees, trainees.evaluator
        self._rounds_run = progress.round
        self._evaluator, self._progress = evaluator, chosen or progress
        self._history, self._final = history, final
        self.algorithm = evaluator.algorithm
        self.engine = progress.stand_in or evaluator.setup.engine.name
        self.engine_reason = evaluator.setup.engine.reason_for(self.engine)
        """A sentence that says why no faster engine was used; None for the fused one."""
        self.metric = evaluator.scorer.name
        self.status: Literal["ok", "diverged"] = "diverged" if final is None else "ok"
        self.diverged_round = progress.round if final is None else None
        self.switch_round = None if final is None else final.round
        """The round after which clients personalized."""
        self.switch = switch
        """What the switch rule decided and why; None without a rule, or if the run diverged."""
        self.gradient_evaluations = progress.gradient_evaluations
        """Of all the rounds run, as is `bytes_sent`, even those after `switch_round`."""
        self.bytes_sent = progress.bytes_sent
        self.epsilon = trainees.epsilon(progress.round)
        """With `privacy`, the ε of the row, group or client that has spent most; else None."""

    @cached_property
    def spending(self) -> "pd.DataFrame | None":
        """With `privacy`, each client's `noise`, `sampling_rate` and `steps`, to check ε by."""
        import pandas as pd

        if (columns := self._trainees.spending(self._rounds_run)) is None:
            return None
        return pd.DataFrame({"client": self._evaluator.setup.federation.clients, **columns})

    @cached_property
    def history(self) -> "pd.DataFrame":
        """One row for each evaluated round; scores are means over clients."""
        import pandas as pd

        return pd.DataFrame(self._history.by_round())

    @cached_property
    def client_history(self) -> "pd.DataFrame":
        """One row for each evaluated round and client."""
        import pandas as pd

        return pd.DataFrame(self._history.by_client())

    @property
    def never_sampled(self) -> tuple[str, ...]:
        """Training clients that never trained. They are scored by the rule for unseen clients."""
        if self.algorithm.takes_part == "one":
            return ()
        names = self._evaluator.setup.federation.clients
        trained = self._progress.store.rounds_trained
        return tuple(name for name, rounds in zip(names, trained, strict=False) if not rounds)

    def score(
        self,
        model: Model = "personal",
        *,
        clients: Group = "training",
        part: Literal["validation", "test"] = "test",
        weighting: Weighting = "clients",
        metric: str | None = None,
    ) -> float | None:
        """The mean over clients, or None if it was not measured or the run diverged.

        `weighting` may also be "rows", "worst_tenth" (of the clients) or "pooled" (the metric on
        all rows together). `metric` names a built-in metric other than the run's.
        """
        check_choice("model", model, MODELS)
        check_choice("group of clients", clients, ("training", "unseen"))
        check_choice("part", part, SCORED_PARTS)
        setup, scorer = self._evaluator.setup, self._evaluator.scorer
        if metric is not None:
            check_choice(f"{setup.federation.task} metric", metric, METRICS[setup.federation.task])
            scorer = METRICS[setup.federation.task][metric]
        predictions = self._final.evaluation.predictions.get((model, part)) if self._final else None
        if predictions is None:
            return None
        if predictions.condensed_from and scorer.needs_every_logit:
            evaluator, progress = replace(self._evaluator, keeps_logits=True), self._progress
            with own_modes(), setup.engine.running(), torch.no_grad():
                found = evaluator.evaluate(progress.server, progress.store, parts=[part])
            predictions = found.predictions[model, part]
        spans = {"training": (0, setup.clients), "unseen": (setup.clients, len(predictions.sizes))}
        return scorer.overall(predictions.clients(*spans[clients]), weighting)

    @own_modes()
    def global_model(self) -> nn.Module:
        """The server's model, as a new module of the model's own class, in eval mode."""
        self._refuse_if_diverged()
        if not self.algorithm.has_global_model:
            raise FedgaugeError(
                f"{self.algorithm.name} has no global model; use personal_model(client)"
            )
        return self._evaluator.setup.engine.network.build(self._progress.server.model)

    @own_modes()
    def personal_model(self, client: str) -> nn.Module:
        """The model that was scored for this training or unseen client.

        It is personalized again on each call, so a run need not hold a model for every client.
        """
        self._refuse_if_diverged()
        setup, progress = self._evaluator.setup, self._progress
        index, network = self._index_of(client), setup.engine.network
        shares = self._final.evaluation.fine_tune_shares if self._final else None
        with setup.engine.running(), torch.no_grad():
            personal, _ = self._evaluator.personalize(
                progress.server, progress.store, index, None if shares is None else shares[index]
            )
        rows = [each.reshape(-1) for each in (personal.rows, *personal.others)]
        shares_of_models = [] if personal.shares is None else [personal.shares[0]]
        if not all(each.isfinite().all() for each in (*rows, *shares_of_models)):
            raise FedgaugeError(f"personalizing diverged for client {str(client)!r}; lower lr")
        module, *others = map(network.build, rows)
        if personal.shares is not None:
            form = None if setup.federation.task == "regression" else setup.form
            return Mixture([module, *others], personal.shares[0], form).eval()
        if personal.readouts is None:
            return module
        return WithReadout(module, network.traits.call_order[-1], personal.readouts[0]).eval()

    def server_state(self) -> dict[str, torch.Tensor]:
        """Copies of what the algorithm's server held at `switch_round`, such as `"model"`."""
        return {name: each.clone() for name, each in self._progress.server.tensors.items()}

    def client_state(self, client: str) -> dict[str, torch.Tensor]:
        """Copies of what this client held then, as `Algorithm.client_state` declares it."""
        store, index = self._progress.store, self._index_of(client)
        return {name: store.read(name, index)[0] for name in store.initial}

    def _index_of(self, client: str) -> Indices:
        if str(client) not in (names := self._evaluator.setup.population.names):
            raise unknown("client", client, names)
        return np.array([names.index(str(client))])

    def _refuse_if_diverged(self) -> None:
        if self.status == "diverged":
            raise FedgaugeError(
                f"the run diverged in round {self.diverged_round} and has no model; lower lr"
            )

    def __repr__(self) -> str:
        if self.status == "diverged":
            return f"Run({self.algorithm.name}, diverged in round {self.diverged_round})"
        scores = [(model, self.score(model)) for model in MODELS]
        shown = "".join(f", {m} {self.metric} {s:.4g}" for m, s in scores if s is not None)
        return f"Run({self.algorithm.name}, {self.switch_round} rounds{shown})"
