"""Shows a wrapper its CPU tensors as if they were on the GPU, so that it takes the path that it would take there.

PyTorch's own code is told the truth.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from pytest_gpuperf.kernels.frameworks.dry_run.gpu import Gpu
from pytest_gpuperf.kernels.frameworks.dry_run.torch_values import Values

_CUDA, _CPU = torch.device("cuda", 0), torch.device("cpu")
_TOLD_THE_TRUTH = ("torch", "pytest_gpuperf")
_answers: list[Callable[[str], Callable[[], object] | None]] = []

_MOVES = (torch._C.TensorBase.to, torch._C.TensorBase.cuda, torch._C.TensorBase.cpu)


class OnCpu(TorchFunctionMode):  # type: ignore[misc]
    """Makes on the CPU what is asked for on the GPU, and tells `values` on which of the two it was meant to be."""

    def __init__(self, values: Values) -> None:
        super().__init__()
        self._values = values

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        kwargs.pop("pin_memory", None)
        if func is torch._C.TensorBase.pin_memory:
            return args[0]
        if func is torch._C._nn._parse_to:
            args = tuple(map(_on_cpu, args))
        if func in _MOVES:
            return self._move(func, args[0], args[1:], kwargs)
        if func in (torch.tensor, torch.as_tensor, torch.asarray) and args and isinstance(args[0], list | tuple):
            # It would read the tensors in a list without the dispatcher, and so unseen.
            for tensor in filter(torch.is_tensor, tree_leaves(args[0])):
                tensor.tolist()
        if (device := kwargs.get("device")) is None:
            return func(*args, **kwargs)
        with self._values.placing(on_host=_on_cpu(device) is device):
            return func(*args, **kwargs | {"device": _on_cpu(device)})

    def _move(self, func: Any, tensor: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Between the host and the GPU a tensor is really copied, so that the log has the same operator as on a GPU."""
        if func is not torch._C.TensorBase.to:
            args, kwargs = ("cpu" if func is torch._C.TensorBase.cpu else "cuda",), kwargs | {"device": None}
        target = kwargs.get("device") or (args[0] if args else None)
        on_host = self._values.on_host(tensor)
        if isinstance(target, torch.Tensor):
            on_host = self._values.on_host(target)
        elif isinstance(target, str | torch.device | int):
            on_host = _on_cpu(target) is target
        kwargs = {name: _on_cpu(value) for name, value in kwargs.items() if value is not None}
        if on_host != self._values.on_host(tensor):
            kwargs["copy"] = True
        with self._values.placing(on_host):
            return torch._C.TensorBase.to(tensor, *map(_on_cpu, args), **kwargs)


class _AnyGenerator(type(torch.Generator)):  # type: ignore[misc]
    def __call__(cls, device: object = "cpu") -> Any:
        return torch._C.Generator(_on_cpu(device))

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, torch._C.Generator)


class _Generator(metaclass=_AnyGenerator):
    """Its constructor passes no mode."""


class Stream:
    """Also an event. There is no work to order or to wait for."""

    cuda_stream, device = 0, _CUDA

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    synchronize = wait_stream = wait_event = record_event = record = wait = __init__


@contextmanager
def describing(gpu: Gpu, in_call: Callable[[], bool], only_imports: bool = False) -> Iterator[None]:
    """The functions of `torch.cuda`. A GPU is available within a call, and to a module of kernels as it is imported."""

    def available() -> bool:
        return in_call() or gpu.found_by_import()

    answers: dict[str, Callable[[], object]] = {
        "is_available": available,
        "device_count": lambda: int(available()),
        "current_device": lambda: 0,
        "get_device_capability": gpu.capability,
        "get_device_properties": gpu.torch_properties,
        "get_device_name": lambda: gpu.torch_properties().name,
        "mem_get_info": lambda: (gpu.torch_properties().total_memory,) * 2,
        "is_bf16_supported": lambda: gpu.capability() >= (8, 0),
        "is_current_stream_capturing": lambda: False,
        "current_stream": Stream,
        "stream": nullcontext,
        "get_rng_state": torch.get_rng_state,
        **dict.fromkeys(("set_device", "set_rng_state", "synchronize"), _nothing),
    }
    functions: dict[str, Any] = {name: _answering(name) for name in answers}
    _answers.append(lambda name: None if only_imports and not gpu.found_by_import() else answers[name])
    try:
        with patch.multiple(torch.cuda, **functions):
            yield
    finally:
        _answers.pop()


@contextmanager
def as_on_gpu(gpu: Gpu, in_call: Callable[[], bool], values: Values) -> Iterator[None]:
    shown = {"device": _CUDA, "is_cuda": True, "is_cpu": False, "get_device": lambda: 0}
    properties: dict[str, Any] = {name: _showing(name, value) for name, value in shown.items()}
    run_backward = torch.autograd._engine_run_backward

    def backward(*args: Any, **kwargs: Any) -> Any:
        with OnCpu(values):  # PyTorch turns the mode off for the whole of `backward`
            return run_backward(*args, **kwargs)

    with ExitStack() as stack:
        stack.enter_context(describing(gpu, in_call))
        stack.enter_context(patch.object(torch, "Generator", _Generator))
        stack.enter_context(patch.multiple(torch.cuda.nvtx, range_push=_nothing, range_pop=_nothing))
        for kind in (torch.cuda.Stream, torch.cuda.Event):
            stack.enter_context(patch.object(kind, "__new__", Stream))
        stack.enter_context(_autocast_on_cpu())
        stack.enter_context(patch.multiple(torch.cuda.device, __init__=_nothing, __enter__=_nothing, __exit__=_nothing))
        stack.enter_context(patch.multiple(torch.Tensor, record_stream=_nothing, **properties))
        stack.enter_context(patch.object(torch.autograd, "_engine_run_backward", backward))
        stack.enter_context(OnCpu(values))
        stack.enter_context(values.following(lambda: OnCpu(values)))
        yield


def _nothing(*args: object, **kwargs: object) -> None:
    pass


@contextmanager
def _autocast_on_cpu() -> Iterator[None]:
    """PyTorch would turn CUDA's autocast off, and the kernels would be compiled for other types."""
    start, is_enabled, get_dtype = torch.autocast.__init__, torch.is_autocast_enabled, torch.get_autocast_dtype

    def on_cpu(device_type: str) -> str:
        return "cpu" if device_type == "cuda" else device_type

    def autocast(self: Any, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any) -> None:
        start(self, on_cpu(device_type), dtype or get_dtype(device_type), *args, **kwargs)

    queries: dict[str, Any] = {
        "is_autocast_enabled": lambda device_type="cuda": is_enabled(on_cpu(device_type)),
        "get_autocast_dtype": lambda device_type: get_dtype(on_cpu(device_type)),
        "get_autocast_gpu_dtype": lambda: get_dtype("cpu"),
    }
    with patch.object(torch.autocast, "__init__", autocast), patch.multiple(torch, **queries):
        yield


def _answering(name: str) -> Callable[..., Any]:
    """A module that is imported meanwhile may keep the function, so it serves whichever dry run is going on."""
    original = getattr(torch.cuda, name)

    def answer(*args: Any, **kwargs: Any) -> Any:
        found = _answers[-1](name) if _answers and _wrapper_asks() else None
        return found() if found else original(*args, **kwargs)

    return answer


def _showing(name: str, value: object) -> property:
    original = getattr(torch._C.TensorBase, name).__get__
    return property(lambda tensor: value if _wrapper_asks() and not tensor.is_meta else original(tensor))


def _wrapper_asks() -> bool:
    return sys._getframe(2).f_globals.get("__name__", "").partition(".")[0] not in _TOLD_THE_TRUTH


def _on_cpu(value: object) -> object:
    """A number stands for the GPU with that index."""
    named = isinstance(value, str | torch.device) and str(value).startswith("cuda")
    return _CPU if named or type(value) is int else value
