"""A marker on a class reaches all of its tests, and its token must not."""

import re

import pytest

TESTS = """
import os, pytest

NS = int(os.environ["NS"])

{on_class}
class TestOps:
    {on_function}
    def test_gemm(self, gpu_bench):
        gpu_bench(lambda: NS)

    def test_conv(self, {fixture}):
        {call}
"""
NAMES_NO_TEST = '@pytest.mark.gpuperf(accept="100us->200us@ff3209")'


def write(project, on_class="", on_function="", sibling=True):
    fixture, call = ("gpu_bench", "gpu_bench(lambda: NS)") if sibling else ("", "pass")
    project.write("test_a.py", TESTS.format(on_class=on_class, on_function=on_function, fixture=fixture, call=call))


def failing(project, *args):
    return re.findall(r"^FAILED \S+::(\w+)", "\n".join(project.gate(*args, env={"NS": "200000"}).outlines), re.M)


@pytest.fixture(autouse=True)
def saved(project):
    write(project)
    assert project.save(env={"NS": "100000"}).ret == 0


def test_a_printed_token_on_a_class_covers_only_its_own_test(project):
    printed = project.gate("-k", "gemm", env={"NS": "200000"}).text
    write(project, on_class=re.search(r"@pytest.mark.gpuperf\(accept=.*?\)", printed)[0])
    assert failing(project) == ["test_conv"]


def test_an_earlier_token_on_a_class_covers_neither_of_two_tests_even_if_one_is_selected(project):
    write(project, on_class=NAMES_NO_TEST)
    assert failing(project, "test_a.py::TestOps::test_conv") == ["test_conv"]


def test_an_earlier_token_holds_where_it_can_mean_only_one_test(project):
    write(project, on_function=NAMES_NO_TEST)
    assert failing(project) == ["test_conv"]
    write(project, on_class=NAMES_NO_TEST, sibling=False)
    project.gate(env={"NS": "200000"}).assert_outcomes(passed=2)
