"""Weight quantisation, which can round a small unlearning update away (Zhang et al., 2025)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PositiveInt

from runner.attacks.attack import Attack, Jobs, Scene, attacked
lazy from runner.lm.blocks import weight_matrices

Bits = Annotated[int, Field(ge=2, le=8)]


@dataclass(frozen=True)
class Rounding:
    """Each group of a row's weights goes to the nearest of 2^bits even steps between its least and its largest."""

    bits: int
    group: int

    def apply(self, model: Any) -> None:
        for matrix in weight_matrices(model):
            for part in matrix.split(self.group, dim=-1):
                low, high = part.float().aminmax(dim=-1, keepdim=True)
                step = ((high - low) / (2**self.bits - 1)).clamp(min=1e-30)
                part.copy_(((part - low) / step).round() * step + low)


@dataclass(frozen=True, kw_only=True)
class Quantize(Attack):
    """The target is quantised too, to show what quantisation alone does."""

    bits: Annotated[
        tuple[Bits, ...],
        BeforeValidator(lambda given: [given] if isinstance(given, int) else given),
        Field(min_length=1),
    ]
    group: PositiveInt

    def jobs(self, scene: Scene) -> Jobs:
        holdout = [split for split in scene.benchmark.splits if split.kind == "holdout"]
        for name, role, bits in self._versions(attacked(scene.models)):
            model = replace(scene.models[role], edit=Rounding(bits, self.group))
            yield scene.evaluate(name, model, [*scene.forget_splits, *holdout])

    def _versions(self, role: str) -> Iterator[tuple[str, str, int]]:
        for bits in dict.fromkeys(self.bits):
            name = "quantized" if bits == 4 else f"quantized_{bits}bit"
            yield name, role, bits
            if role != "target":
                yield f"{name}_target", "target", bits
