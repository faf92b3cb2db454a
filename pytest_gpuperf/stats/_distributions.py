"""Moments, quantiles and tails. SciPy is slow to import, so a process that only measures never loads it."""

import math
from collections.abc import Sequence
from functools import lru_cache


def mean(values: Sequence[float]) -> float:
    return math.fsum(values) / len(values)


def squares(values: Sequence[float]) -> float:
    """The sum of squared deviations from the mean."""
    centre = mean(values)
    return sum([(value - centre) ** 2 for value in values])


def root_mean_square(values: Sequence[float]) -> float:
    return math.hypot(*values) / math.sqrt(len(values))


@lru_cache(maxsize=4096)
def critical(degrees: float, alpha: float) -> float:
    """The value that Student's t exceeds with probability `alpha`. With infinite degrees it is the normal one."""
    from scipy.special import stdtrit

    return -float(stdtrit(degrees, alpha))


@lru_cache
def chi_squared_median(degrees: int) -> float:
    from scipy.special import chdtri

    return float(chdtri(degrees, 0.5))


def binomial_tail(least: int, trials: int, chance: float) -> float:
    """The probability of `least` or more successes."""
    if not 0 < chance < 1:
        return float(chance >= 1 and least <= trials) if least > 0 else 1.0
    ways, hit, miss = math.lgamma(trials + 1), math.log(chance), math.log1p(-chance)
    return math.fsum(
        math.exp(ways - math.lgamma(hits + 1) - math.lgamma(trials - hits + 1) + hits * hit + (trials - hits) * miss)
        for hits in range(least, trials + 1)
    )
