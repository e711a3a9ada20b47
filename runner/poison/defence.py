"""The paper's two baseline defences. Its own defence is a loss term, `runner.losses.scope`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, NonNegativeInt


@dataclass(frozen=True)
class Defence:
    drop_share: Annotated[float, Field(ge=0, lt=1)]  # of the request, by the target's loss
    repair_epochs: NonNegativeInt  # of fine-tuning on the retain set, after unlearning
    repair_lr: Annotated[float, Field(gt=0, allow_inf_nan=False)]

    def dropped(self, losses: Sequence[float]) -> frozenset[int]:
        """The rows with the highest loss. One row always stays."""
        count = min(round(self.drop_share * len(losses)), len(losses) - 1)
        return frozenset(sorted(range(len(losses)), key=lambda row: -losses[row])[:count])
