"""The paper's two baseline defences. The defence that it proposes is a loss term, `runner.losses.scope`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, NonNegativeInt


@dataclass(frozen=True)
class Defence:
    drop_share: Annotated[float, Field(ge=0, lt=1)]  # the share of the forget rows to leave out
    repair_epochs: NonNegativeInt  # of fine-tuning on the retain set, after unlearning
    repair_lr: Annotated[float, Field(gt=0, allow_inf_nan=False)]
    tuned_scope_weight: float | None = None  # an experiment's value for `scope.weight`, used only with defence=scope

    def dropped(self, losses: Sequence[float]) -> frozenset[int]:
        """The rows with the highest loss. One row always stays."""
        count = min(round(self.drop_share * len(losses)), len(losses) - 1)
        return frozenset(sorted(range(len(losses)), key=lambda row: -losses[row])[:count])
