import pytest

from pytest_gpuperf.kernels.code.names import Architecture, demangle, signature, template, without_parameters
from pytest_gpuperf.records.errors import GpuperfError


def test_architectures_sort_by_number_and_print_in_one_spelling():
    found = sorted(map(Architecture.parse, ["12.0f", " SM_90a", "sm100", "90", "7.5"]))
    assert list(map(str, found)) == ["sm_75", "sm_90", "sm_90a", "sm_100", "sm_120f"]


@pytest.mark.parametrize("text", ["", "hopper", "sm_", "9.0.1", "sm_-90", "9" * 5000], ids=lambda text: text[:8])
def test_other_text_is_no_architecture(text):
    with pytest.raises(GpuperfError, match="is not an architecture, such as sm_90"):
        Architecture.parse(text)


def test_a_name_is_demangled_and_cut_down():
    name = "_Z5scaleIfEvPT_"
    assert demangle(name) == "void scale<float>(float*)"
    assert (without_parameters(signature(name)), template(signature(name))) == ("scale<float>", "scale")


@pytest.mark.parametrize("name", ["saxpy", "i", "_Znonsense", "_Z1kv\0", "_Z1\udc80v"], ids=ascii)
def test_a_name_that_cannot_be_demangled_stays(name):
    assert demangle(name) == name


@pytest.mark.parametrize(
    ("form", "parts", "expected"),
    [
        (
            "_ZN3cub%s4EachEPf",
            ("25CUB_200700_500_800_900_NS", "17CUB_300001_SM_900", "16_V_300200_SM_900"),
            "cub::NS::Each",
        ),
        ("_ZN6thrust%s4EachEPf", ("20THRUST_200700_900_NS", "23THRUST_300001_SM_800_NS"), "thrust::NS::Each"),
        ("_ZN3ops5scale%sB4cw51EPf", ("B2v1", "B3v12"), "ops::scale[abi:cw51]"),
    ],
)
def test_versions_and_counters_are_no_part_of_a_name(form, parts, expected):
    assert {signature(form % part) for part in parts} == {f"{expected}(float*)"}


def test_profiles_are_matched_without_a_cxx_runtime(project):
    code = """
import ctypes, numpy

def missing(name, *args, **kwargs):
    raise OSError(name)

ctypes.CDLL = missing
from pytest_gpuperf.profile.kernel_identity import Matcher
print(Matcher(["scale<float>(float*)"]).candidates("_Z5scaleIfEvPT_"))
"""
    assert "['scale<float>(float*)']" in project.python("-c", code).text
