"""Checks a kernel's arguments against its parameters. CuPy does not, and a mismatch computes garbage or crashes."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from pytest_gpuperf.kernels import frameworks
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.units import counted

_POINTER_BYTES = 8
_PYTHON_BYTES = {bool: 1, int: 8, float: 8, complex: 16}
_INTEGER_TYPE = re.compile(r"\b(int|unsigned|short|char|long|uint|u?int\d+_t|size_t)\b")
_FLOAT_TYPE = re.compile(r"\b(float|double|_*half|_*nv_bfloat16)\b")


def declarations(source: str | None, kernel: str) -> list[str]:
    """The kernel's parameters as its source spells them; empty where they cannot be read off simply."""
    code = re.sub(r"//[^\n]*|/\*.*?\*/", " ", source or "", flags=re.DOTALL)
    name = re.escape(kernel.partition("<")[0].rpartition("::")[2])
    found = re.findall(rf"__global__[^;{{]*?\b{name}\s*\(([^()<>#]*)\)\s*\{{", code)
    return [" ".join(parameter.split()) for parameter in found[0].split(",")] if len(found) == 1 else []


def checked(
    kernel: str, args: tuple[Any, ...], sizes: Sequence[int] | None, declared: Sequence[str]
) -> tuple[Any, ...]:
    """The arguments as CuPy should get them. `sizes` is None where the driver cannot say."""
    known = sizes if sizes is not None or not declared else [each for each in declared if each not in ("", "void")]
    if known is not None and len(args) != len(known):
        signature = f" ({', '.join(declared)})" if known and len(declared) == len(known) else ""
        raise GpuperfError(f"{kernel} takes {counted(len(known), 'argument')}{signature}, but was given {len(args)}")
    spelled = declared if len(declared) == len(args) else [""] * len(args)
    converted = []
    for index, (value, declaration) in enumerate(zip(args, spelled, strict=True)):
        try:
            converted.append(_checked(value, None if sizes is None else sizes[index], declaration))
        except GpuperfError as error:
            where = f"argument {index + 1} of {kernel}" + (f" ({declaration})" if declaration else "")
            raise GpuperfError(f"{where} {error}") from None
    return tuple(converted)


def _checked(value: Any, size: int | None, declaration: str) -> Any:
    if isinstance(value, list | tuple | dict | str):
        raise GpuperfError(f"was given a {type(value).__name__}, where a kernel takes arrays and scalars")
    pointer = bool(re.search(r"[*&\[]", declaration))
    if isinstance(value, np.ndarray) and (value.size != 1 or pointer):
        raise GpuperfError("is a NumPy array, in host memory; build it with gpu_bench.xp.asarray")
    if not type(value).__module__.startswith("cupy") and (address := frameworks.device_address(value)) is not None:
        _checked(None, size, declaration)  # as any pointer
        return np.uint64(address)
    scalar = "" if pointer else _type_of(declaration)
    if isinstance(value, np.generic | int | float | complex):
        kind = np.asarray(value).dtype.kind
        if (kind in "iu" and _FLOAT_TYPE.search(scalar)) or (kind == "f" and (pointer or _INTEGER_TYPE.search(scalar))):
            raise GpuperfError(f"was given {_described(value)}, whose bits the kernel would misread")
    if type(value) is int and size is not None and size < _POINTER_BYTES and _INTEGER_TYPE.search(scalar):
        bits = 8 * size
        unsigned = bool(re.search(r"\b(unsigned|uint\w*)\b", scalar))
        if not (0 <= value < 2**bits if unsigned else -(2 ** (bits - 1)) <= value < 2 ** (bits - 1)):
            raise GpuperfError(f"cannot hold {value}")
        return np.dtype(f"{'u' if unsigned else 'i'}{size}").type(value)
    given = _size(value)
    if size is not None and given is not None and given != size:
        raise GpuperfError(
            f"takes {counted(size, 'byte')}, but {_described(value)} is passed as {given}. "
            "Give scalars their exact type, such as numpy.float32(x) or numpy.int32(n)"
        )
    return value


def _type_of(declaration: str) -> str:
    """Drop the parameter's name, which may be `half` or `uint`. C++ lets it have none, and reserves its own types."""
    words = re.findall(r"\w+", declaration.partition("=")[0])
    words = [word for word in words if word not in ("const", "volatile")]
    if len(words) > 1 and words[-1] not in ("int", "short", "char", "long", "double"):
        words.pop()
    return " ".join(words)


def _size(value: Any) -> int | None:
    if isinstance(value, np.generic | np.ndarray):
        return int(value.nbytes)
    if value is None or hasattr(value, "__cuda_array_interface__"):
        return _POINTER_BYTES
    return _PYTHON_BYTES.get(type(value))


def _described(value: Any) -> str:
    if isinstance(value, np.generic):
        return f"a numpy.{value.dtype}"
    return f"a Python {type(value).__name__}" if type(value) in _PYTHON_BYTES else "a pointer"
