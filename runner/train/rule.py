"""How a training step turns the loss terms into an update."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class UpdateRule:
    """The usual step: AdamW on the gradient of the weighted sum of all terms."""
