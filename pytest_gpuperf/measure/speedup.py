"""Times two callables in turns."""

import numpy as np

from pytest_gpuperf import stats
from pytest_gpuperf.measure.sampling import Sampler
from pytest_gpuperf.records.benchmark import is_held
from pytest_gpuperf.records.statistics import Speedup

RACE_ROUNDS = 24  # enough for an interval that a few disturbed rounds do not widen
FEWEST_RACE_ROUNDS = 6  # taken whatever the cap on time
RACE_TURN_S = 0.005  # short, so that drift falls on both sides alike


def measure_speedup(reference: Sampler, candidate: Sampler) -> Speedup:
    sides = (reference, candidate)
    for side in sides:
        side.warm_up()
    # If one side cannot be held then neither is, or launch time would count against only one of them.
    if reasons := [side.timer.unheld for side in sides if not is_held(side.timer.unheld)]:
        reference.timer.unheld = candidate.timer.unheld = reasons[0]
    rounds: tuple[list[np.ndarray], list[np.ndarray]] = ([], [])
    deadline = reference.clock() + reference.max_time_s
    turn_s = max(RACE_TURN_S, reference.max_time_s / (8 * RACE_ROUNDS))
    while (done := len(rounds[0])) < FEWEST_RACE_ROUNDS or (done < RACE_ROUNDS and reference.clock() < deadline):
        for index in (0, 1) if done % 2 else (1, 0):
            rounds[index].append(np.array(sides[index].stretch(turn_s)) * 1e-9)
    return stats.speedup(*rounds)
