"""The base class of all algorithms."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import ClassVar, Literal

from torch import Tensor

from fedgauge import _random
from fedgauge.algorithms.core.checks import Checked
from fedgauge.algorithms.core.clients import Clients
from fedgauge.algorithms.core.messages import Personal, Shared, Update
from fedgauge.algorithms.core.setup import Setup
from fedgauge.models.layout import Layout
from fedgauge.models.seeding import seeded

Grid = Mapping[str, tuple[float, ...]]


class Algorithm(Checked, ABC):
    """Algebra on rows, a row being one model's weights as a flat vector. Subclass it as a frozen
    dataclass whose fields are the settings.

    Only `client_step` is required. The defaults average `delta` into the global model and
    fine-tune that for every client, unseen ones included.
    """

    grid: ClassVar[Grid] = {}
    """Values for a study to try, of this algorithm's fields or of the run's settings."""
    weighting: ClassVar[Literal["rows", "equal"]] = "rows"
    """Whether the mean weights clients by their number of training examples, or equally."""
    has_global_model: ClassVar[bool] = True
    """Whether `server.model` is a whole model, which can be scored."""
    needs_every_row: ClassVar[bool] = False
    """If true, the server step gets the cohort's updates stacked instead of their mean."""
    allows_adam: ClassVar[bool] = True
    """If false, `optimizer="adam"` is refused."""
    allows_server_optimizer: ClassVar[bool] = True
    """Whether the server step is a step on `model` that momentum or Adam could replace."""
    takes_part: ClassVar[Literal["sampled", "everyone", "one"]] = "sampled"
    """Which clients run the client step in a round."""
    in_lockstep: ClassVar[bool] = False
    """Whether the client step needs the whole cohort at once, instead of a chunk."""
    private_units: ClassVar[tuple[str, ...]] = ()
    """The units of `Privacy` that it can protect: "row" if the client step reads rows only by
    `descend`, and "client" if the server step needs nothing but the mean `delta`, and no state
    counts on that arriving unclipped."""
    _needs_body: ClassVar[bool] = False
    """Whether it has no point on a model of one layer, so that `compare` gives it an MLP."""
    _unseen_train_too: ClassVar[bool] = False
    """Whether unseen clients run the client step as well, by themselves."""

    @property
    def name(self) -> str:
        """The key in study files and results."""
        return type(self).__name__.lower()

    def _seeded(self, setup: Setup, *purpose: int | str) -> AbstractContextManager[None]:
        """Seeds the global generators, which only the user's own algorithms draw from."""
        parts = self, getattr(self, "client", self)
        if all(type(part).__module__.startswith("fedgauge.") for part in parts):
            return nullcontext()
        key = _random.key(setup.seed, "algorithm", *purpose)
        return seeded(key, setup.model.device, everywhere=True)

    def _averaged(self, server: Shared, layout: Layout) -> Tensor:
        """The columns of `delta` that clients send in the round that starts from `server`."""
        return layout.mask(lambda entry: True)

    def start(self, setup: Setup) -> Shared:
        """The server's first state. This is also the place to refuse a setup."""
        return Shared(model=setup.model)

    def client_state(self, setup: Setup) -> dict[str, Tensor]:
        """What one client keeps between rounds, with its first value; see `clients.state`."""
        return {}

    def held_for_each_client(self, setup: Setup) -> int:
        """How many numbers the server keeps for every client. A run that cannot fit is refused."""
        return 0

    @abstractmethod
    def client_step(self, server: Shared, clients: Clients) -> Update:
        """One round's local work for a chunk of the sampled clients, all at once.

        `server` is the state that the round starts from, which must not be changed in place.
        `clients` has the operations, and the state that clients keep. The step may be called
        several times a round, each time for other clients, so it must not depend on who shares a
        chunk unless `in_lockstep` is true.

        It returns named tensors with a row for each client. FedAvg is:

            return Update(delta=clients.descend(server.model) - server.model)
        """

    def server_step(self, server: Shared, mean: Update, /) -> Shared:
        """The server's next state, from the weighted mean of what the clients sent."""
        return server.replace(model=server.model + mean.delta)

    def personalize(self, server: Shared, clients: Clients) -> Tensor | Personal:
        """The models to score. Changes to `clients.state` are discarded."""
        return clients.fine_tune(server.model)

    def logged(self, server: Shared) -> Mapping[str, float | Tensor]:
        """Numbers of its own, which become columns of `run.history` at each evaluated round."""
        return {}

    def traffic(self, server: Shared, setup: Setup) -> tuple[int, int]:
        """How many numbers one client receives and sends in the round that starts from `server`."""
        return setup.layout.size, setup.layout.size
