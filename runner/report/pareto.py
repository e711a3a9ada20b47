"""Two rankings of (F, R) points, where the ideal is F = 0 and R = 1."""

from collections.abc import Sequence
from math import sqrt
from statistics import covariance, variance

from runner.errors import RunError

RIDGE = 1e-8  # keeps the covariance invertible when the points lie on a line

Pair = tuple[float, float]


def on_front(points: Sequence[Pair]) -> list[bool]:
    """Whether no other point is as good in both F and R, and better in one."""
    return [not any(f <= point[0] and r >= point[1] and (f, r) != point for f, r in points) for point in points]


def mahalanobis(points: Sequence[Pair]) -> list[float]:
    """Each point's distance from the ideal, under the sample covariance of all of them."""
    if len(points) < 3:
        raise RunError(
            f"the Mahalanobis distance needs at least three runs that differ by more than their seed, not {len(points)}"
        )
    forget, retain = zip(*points, strict=True)
    spread = variance(forget) + RIDGE
    shared = covariance(forget, retain)
    # F, and the part of R that F does not predict, are uncorrelated: their squares add, and none is negative.
    slope = shared / spread
    rest = variance(retain) + RIDGE - slope * shared
    return [sqrt(f**2 / spread + (r - 1 - slope * f) ** 2 / rest) for f, r in points]
