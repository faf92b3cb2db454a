import pytest

from pytest_gpuperf.kernels.frameworks.triton_writes import written_parameters

HEAD = (
    "  tt.func public @k(%a: !tt.ptr<f32> {tt.divisibility = 16 : i32}, %n: i32, %b: !tt.ptr<f32>, %c: !tt.ptr<f32>) {"
)
BODIES = {
    "an offset that was loaded": (
        """
    %0 = tt.load %a : !tt.ptr<f32>
    %1 = tt.addptr %b, %0 : !tt.ptr<f32>, i32
    tt.store %1, %0 : !tt.ptr<f32>""",
        (False, True, False),
    ),
    "pointers that a loop carries": (
        """
    %r:2 = scf.for %i = %n to %n step %n iter_args(%p = %a, %q = %c) -> (!tt.ptr<f32>, !tt.ptr<f32>)  : i32 {
      %0 = tt.atomic_rmw fadd, acq_rel, gpu, %q, %v, %true : (!tt.ptr<f32>, f32, i1) -> f32
      scf.yield %p, %q : !tt.ptr<f32>, !tt.ptr<f32>
    }""",
        (False, False, True),
    ),
    "buffers that a loop swaps": (
        """
    %r:2 = scf.for %i = %n to %n step %n iter_args(%p = %a, %q = %c) -> (!tt.ptr<f32>, !tt.ptr<f32>)  : i32 {
      tt.store %q, %v : !tt.ptr<f32>
      scf.yield %q, %p : !tt.ptr<f32>, !tt.ptr<f32>
    }""",
        (True, False, True),
    ),
    "a pointer that a branch picks": (
        """
    %0 = scf.if %test -> (!tt.ptr<f32>) {
      scf.yield %a : !tt.ptr<f32>
    } else {
      scf.yield %b : !tt.ptr<f32>
    }
    tt.store %0, %v : !tt.ptr<f32>""",
        (True, True, False),
    ),
    "a while loop": (
        """
    %0 = scf.while (%p = %b) : (!tt.ptr<f32>) -> !tt.ptr<f32> {
      scf.condition(%test) %p : !tt.ptr<f32>
    } do {
    ^bb0(%q: !tt.ptr<f32>):
      tt.store %q, %v : !tt.ptr<f32>
      scf.yield %q : !tt.ptr<f32>
    }""",
        (False, True, False),
    ),
    "a function that is not inlined": ("\n    tt.call @f(%n, %c) : (i32, !tt.ptr<f32>) -> ()", (False, False, True)),
}


@pytest.mark.parametrize("case", BODIES)
def test_written_pointers(case):
    body, expected = BODIES[case]
    assert written_parameters(HEAD + body) == expected
