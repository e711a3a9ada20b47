"""The confidence interval of a share."""

import math


def wilson(count: float, total: int, z: float = 1.96) -> tuple[float, float]:
    if not total:
        return 0.0, 1.0
    centre, spread = count + z**2 / 2, z * math.sqrt(count * (total - count) / total + z**2 / 4)
    return (centre - spread) / (total + z**2), (centre + spread) / (total + z**2)
