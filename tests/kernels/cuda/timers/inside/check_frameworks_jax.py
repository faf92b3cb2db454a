"""Real JAX, on the CPU, where it also returns before its work is done."""

from dataclasses import dataclass

import jax
import pytest
from timer_kernels import work

from pytest_gpuperf import GpuperfError


@jax.tree_util.register_dataclass
@dataclass
class State:
    weights: jax.Array


@jax.jit
def step(x):
    return State(x @ x @ x)


@pytest.fixture
def x():
    return jax.numpy.ones((400, 400))


def test_events_refuse_it(gpu_bench, x):
    with pytest.raises(GpuperfError, match='timer="wall"'):
        gpu_bench(step, x)


@pytest.mark.parametrize("settings", [{"timer": "wall"}, {"backend": "host"}], ids=["wall", "host"])
def test_each_launch_has_finished_before_the_next(gpu_bench, x, settings):
    results, ready = [], []

    def watched():
        ready.extend(result.weights.is_ready() for result in results)
        results[:] = [step(x)]
        return results[0]

    assert gpu_bench.options(**settings)(watched).weights.is_ready()
    assert set(ready) == {True}


def test_a_result_that_jax_cannot_flatten_is_no_trouble(gpu_bench):
    gpu_bench(lambda: {1: work(), "two": 2})
