"""Shows a wrapper its CPU tensors as if they were on the GPU, so that it takes the path that it would take there.

PyTorch's own code is told the truth.
It also follows the tensors that hold no real values, since a kernel that was not launched would have written them.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any
from unittest.mock import patch

import torch
from torch._library.custom_ops import OPDEFS
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from pytest_gpuperf.kernels.frameworks.dry_run.gpu import Gpu, ValuesNeeded, kernel_module

_CUDA, _CPU = torch.device("cuda", 0), torch.device("cpu")
_TOLD_THE_TRUTH = ("torch", "pytest_gpuperf")
_answers: list[Callable[[str], Callable[[], object] | None]] = []

_OVERWRITES = ("zero_", "fill_", "copy_")
_TORCHS_OWN = ("aten", "prim", "prims", "profiler", "c10d")


class OnCpu(TorchFunctionMode):  # type: ignore[misc]
    """Makes on the CPU what is asked for on the GPU."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = {name: _on_cpu(value) if name == "device" else value for name, value in (kwargs or {}).items()}
        kwargs.pop("pin_memory", None)
        if func in (torch._C.TensorBase.cuda, torch._C.TensorBase.pin_memory):
            return args[0]
        if func is torch._C.TensorBase.to or func is torch._C._nn._parse_to:
            args = tuple(map(_on_cpu, args))
        if func in (torch.tensor, torch.as_tensor, torch.asarray) and args and isinstance(args[0], list | tuple):
            # It would read the tensors in a list without the dispatcher, and so unseen.
            for tensor in filter(torch.is_tensor, tree_leaves(args[0])):
                tensor.tolist()
        return func(*args, **kwargs)


class _AnyGenerator(type(torch.Generator)):  # type: ignore[misc]
    def __call__(cls, device: object = "cpu") -> Any:
        return torch._C.Generator(_on_cpu(device))

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, torch._C.Generator)


class _Generator(metaclass=_AnyGenerator):
    """Its constructor passes no mode."""


class _Stream:
    """Also an event. There is no work to order or to wait for."""

    cuda_stream, device = 0, _CUDA

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    synchronize = wait_stream = wait_event = record_event = record = wait = __init__


@contextmanager
def describing(gpu: Gpu, in_call: Callable[[], bool], only_imports: bool = False) -> Iterator[None]:
    """The functions of `torch.cuda`. A GPU is available within a call, and to a module of kernels as it is imported."""

    def available() -> bool:
        gpu.asked()
        return in_call() or bool(kernel_module())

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
        "current_stream": _Stream,
        "stream": nullcontext,
        "get_rng_state": torch.get_rng_state,
        **dict.fromkeys(("set_device", "set_rng_state", "synchronize"), _nothing),
    }
    functions: dict[str, Any] = {name: _answering(name) for name in answers}
    _answers.append(lambda name: None if only_imports and not kernel_module() else answers[name])
    try:
        with patch.multiple(torch.cuda, **functions):
            yield
    finally:
        _answers.pop()


@contextmanager
def as_on_gpu(gpu: Gpu, in_call: Callable[[], bool]) -> Iterator[None]:
    shown = {"device": _CUDA, "is_cuda": True, "is_cpu": False, "get_device": lambda: 0}
    properties: dict[str, Any] = {name: _showing(name, value) for name, value in shown.items()}
    run_backward = torch.autograd._engine_run_backward

    def backward(*args: Any, **kwargs: Any) -> Any:
        with OnCpu():  # PyTorch turns the mode off for the whole of `backward`
            return run_backward(*args, **kwargs)

    with ExitStack() as stack:
        stack.enter_context(describing(gpu, in_call))
        stack.enter_context(patch.object(torch, "Generator", _Generator))
        stack.enter_context(patch.multiple(torch.cuda.nvtx, range_push=_nothing, range_pop=_nothing))
        for kind in (torch.cuda.Stream, torch.cuda.Event):
            stack.enter_context(patch.object(kind, "__new__", _Stream))
        stack.enter_context(_autocast_on_cpu())
        stack.enter_context(patch.multiple(torch.cuda.device, __init__=_nothing, __enter__=_nothing, __exit__=_nothing))
        stack.enter_context(patch.multiple(torch.Tensor, record_stream=_nothing, **properties))
        stack.enter_context(patch.object(torch.autograd, "_engine_run_backward", backward))
        stack.enter_context(OnCpu())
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


class UnknownValues(TorchDispatchMode):  # type: ignore[misc]
    """What is computed from an unknown tensor is unknown too. Reading one raises `ValuesNeeded`."""

    def __init__(self, as_on_gpu: Callable[[], AbstractContextManager[object]]) -> None:
        super().__init__()
        self.uses = 0
        """How many operations have taken an unknown tensor."""
        self._as_on_gpu = as_on_gpu
        self._storages: set[StorageWeakRef] = set()
        self._addressed: list[Any] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # True imports Dynamo, which takes seconds

    def written(self, tensors: Iterable[Any], through_addresses: bool) -> None:
        """A kernel would have written these, and perhaps those whose addresses were taken."""
        for tensor in _tensors([*tensors, *self._addressed * through_addresses]):
            self._storages.add(_storage(tensor))
            if not tensor.is_floating_point():  # it may be used as an index
                with _disable_current_modes():
                    tensor.data.zero_()

    @contextmanager
    def following(self) -> Iterator[None]:
        """The methods that are patched reach a tensor's memory without the dispatcher."""
        mismatches = torch.testing._comparison.not_close_error_metas
        describe, data_ptr = torch.Tensor.__repr__, torch.Tensor.data_ptr

        def compare(actual: Any, expected: Any, *args: Any, **kwargs: Any) -> Any:
            """For `assert_close`, however that was imported."""
            return [] if self._unknown([actual, expected]) else mismatches(actual, expected, *args, **kwargs)

        def text(tensor: Any, **kwargs: Any) -> Any:
            unknown = f"tensor(<not computed>, size={tuple(tensor.shape)})"
            return unknown if self._unknown(tensor) else describe(tensor, **kwargs)

        def address(tensor: Any) -> Any:
            self._addressed.append(tensor)
            return data_ptr(tensor)

        readers: dict[str, Any] = {name: self._reader(name) for name in ("tolist", "numpy", "__dlpack__")}
        with ExitStack() as stack:
            stack.enter_context(patch.multiple(torch.Tensor, __repr__=text, data_ptr=address, **readers))
            stack.enter_context(patch.object(torch.testing._comparison, "not_close_error_metas", compare))
            stack.enter_context(self)
            yield

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        if torch.is_inference_mode_enabled() and func._can_decompose():  # autograd does this in other modes
            with self:
                return func.decompose(*args, **kwargs)
        only_shape = name.endswith("_like") or name.startswith("new_")
        unknown = not only_shape and self._unknown([args[name in _OVERWRITES :], kwargs])
        if unknown and self._decides(func, name, args):
            raise ValuesNeeded(name if torch.Tag.dynamic_output_shape in func.tags else None)
        try:
            result = self._compute(func, args, kwargs)
        except RuntimeError as error:
            if unknown and func.namespace == "aten":  # some, such as multinomial, check their input
                raise ValuesNeeded(f"{name} ({str(error).splitlines()[0]})") from None
            raise
        if unknown:
            self.uses += 1
            given = dict(zip((each.name for each in func._schema.arguments), args, strict=False)) | kwargs
            changed = [given.get(each.name) for each in func._schema.arguments if each.is_write]
            self._storages.update(map(_storage, _tensors([result, changed])))
        elif name in _OVERWRITES and _tensors(result) and result.nbytes == result.untyped_storage().nbytes():
            self._storages.discard(_storage(result))
        return result

    def _compute(self, func: Any, args: Any, kwargs: Any) -> Any:
        """A custom operator's body is a wrapper like any other, but PyTorch runs it with the modes turned off."""
        if func.namespace in _TORCHS_OWN or not _tensors([args, kwargs]):
            return func(*args, **kwargs)
        keys = torch._C.DispatchKey
        for_cuda = func.name() in OPDEFS and func.has_kernel_for_dispatch_key(keys.CUDA)
        with self, self._as_on_gpu():
            key = torch._C.DispatchKeySet(keys.CUDA if for_cuda else keys.CPU)
            return func._handle.redispatch_boxed(key, *args, **kwargs)

    def _decides(self, func: Any, name: str, args: Any) -> bool:
        """Whether unknown values would become a Python number, or the shape of the result."""
        if name in ("index", "masked_select"):
            return self._unknown([each for each in _tensors(args[1:]) if each.dtype in (torch.bool, torch.uint8)])
        return torch.Tag.data_dependent_output in func.tags or torch.Tag.dynamic_output_shape in func.tags

    def _reader(self, name: str) -> Callable[..., Any]:
        original = getattr(torch.Tensor, name)

        def read(tensor: Any, *args: Any, **kwargs: Any) -> Any:
            if self._unknown(tensor):
                raise ValuesNeeded(None)
            return original(tensor, *args, **kwargs)

        return read

    def _unknown(self, values: Any) -> bool:
        return bool(self._storages) and any(_storage(tensor) in self._storages for tensor in _tensors(values))


def _tensors(values: Any) -> list[Any]:
    return [each for each in tree_leaves(values) if isinstance(each, torch.Tensor) and each.layout == torch.strided]


def _storage(tensor: Any) -> StorageWeakRef:
    """Views share it. It keeps no memory alive, and is never equal to that of a later tensor."""
    return StorageWeakRef(tensor.untyped_storage())
