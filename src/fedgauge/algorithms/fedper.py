"""A shared body under personal heads."""

from dataclasses import dataclass
from typing import ClassVar, final

from fedgauge.algorithms.core.partly_shared import SplitByName


@final
@dataclass(frozen=True)
class FedPer(SplitByName):
    """Clients train body and head together; only the body is averaged (Arivazhagan et al., 2019).

        (φ_i, h_i) ← local steps from (φ, h_i),   φ ← mean(φ_i)

    The head is the last layer, or what `personal` names, or all that `shared` does not. (φ, h_i) is
    scored. Clients that never trained, unseen ones included, fine-tune the initial head on φ.
    """

    _needs_body: ClassVar[bool] = True
    private_units = ("row", "client")
