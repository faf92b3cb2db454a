"""Calls whose figure would not be that of the work that the user meant."""

import numpy as np
import pytest

from pytest_gpuperf.backends import Call
from pytest_gpuperf.bench import inputs
from pytest_gpuperf.records.errors import GpuperfError


async def coroutine():
    pass


async def stream():
    yield


@pytest.mark.parametrize("function", [lambda: (each for each in ()), lambda: coroutine(), lambda: stream()])
def test_a_call_that_returns_its_work_undone_is_refused(function):
    with pytest.raises(GpuperfError, match="generator or a coroutine"):
        Call(function)()


def refuse(args):
    raise GpuperfError("the kernel takes 3 arguments")


@pytest.mark.parametrize(
    ("function", "convert", "kind"),
    [(lambda: None, tuple, TypeError), (lambda x: x[9], tuple, IndexError), (print, refuse, GpuperfError)],
)
def test_an_error_says_whether_the_arguments_came_from_setup(function, convert, kind):
    def launch(call):
        call.prepare()
        call()

    with pytest.raises(kind, match="the ndarray that setup returned"):
        launch(Call(function, setup=lambda: np.zeros(2), convert=convert))
    with pytest.raises(kind, match=r"^(?!(?s:.*)setup returned)"):
        launch(Call(function, (np.zeros(2),), setup=lambda: None, convert=convert))


def warned(call, *arrays):
    before = inputs.finite(call)
    for array in arrays:
        array[...] = float("inf")
    return "".join(note.text for note in inputs.overflow_notes(call, before))


@pytest.mark.parametrize("shape", [(), (8,), (100_000,), (3, 70_000), (300, 300)])
def test_an_input_that_overflows_is_named_wherever_it_is_given(shape):
    x, y, z, closed_over = arrays = [np.ones(shape, "f2") for _ in range(4)]
    call = Call(lambda *_, **__: closed_over, (1, x, [y], np.ones(2)), {"z": z})
    assert "in argument 2, argument 3[0], z, closed_over, and" in warned(call, *arrays)


def test_nothing_is_said_of_a_mask_an_unreadable_input_or_a_call_with_a_setup():
    mask, x = np.full(4, -np.inf), np.ones(4)
    assert not warned(Call(print, (mask, np.ones((2, 0)), np.random.default_rng(), np.arange(3))), mask)
    assert not warned(Call(print, (x,), setup=lambda: None), x)


@pytest.mark.slow
def test_tensors_are_checked_too():
    torch = pytest.importorskip("torch")
    x = torch.ones(300, 300, dtype=torch.bfloat16, requires_grad=True)
    assert "in argument 1, and" in warned(Call(print, (x.T, torch.ones(2, device="meta"))), x.detach())


def test_the_summary_names_setup_for_an_array_on_the_gpu(project):
    project.use_standin()
    project.write(
        "test_a.py",
        """
        import cupy, numpy

        def test_a(gpu_bench):
            x, overflowed = (cupy.asarray(numpy.full(64, value, "f4")) for value in (1, numpy.inf))
            gpu_bench.options(max_time="20ms")(cupy.copyto, x, overflowed)
        """,
    )
    result = project.pytest("--gpuperf")
    assert "left inf or NaN in argument 1, and" in result.text
    assert "give it a setup" in result.text
