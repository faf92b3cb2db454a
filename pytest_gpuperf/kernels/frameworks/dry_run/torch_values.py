"""What a dry run knows of each tensor: whether it holds real values, and whether it is meant to be on the host."""

import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any
from unittest.mock import patch

import torch
from torch._library.custom_ops import OPDEFS
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map_only

from pytest_gpuperf.kernels.frameworks import torch_steps
from pytest_gpuperf.kernels.frameworks.dry_run.gpu import ValuesNeeded
from pytest_gpuperf.kernels.frameworks.steps import Log
from pytest_gpuperf.kernels.frameworks.torch_steps import OVERWRITES, Operators, tensors

_PRODUCTS = ("mm", "addmm", "bmm", "baddbmm", "_scaled_mm", "convolution", "_scaled_dot_product")
_LARGE_ELEMENTS = 1 << 19  # a product of two operands of this size takes a CPU about a second in 16 bits


class Values(Operators):
    """What is computed from an unknown tensor is unknown too. Reading one raises `ValuesNeeded`."""

    def __init__(self, may_skip: Callable[[], bool]) -> None:
        super().__init__()
        self.used_unknown = False
        """In the latest call that was logged, like the next."""
        self.peak_bytes = 0
        self._may_skip = may_skip
        self._as_on_gpu: Callable[[], AbstractContextManager[object]] = nullcontext
        self._unknown: set[StorageWeakRef] = set()
        self._on_host: set[StorageWeakRef] = set()
        self._placing: bool | None = None
        self._held: dict[StorageWeakRef, int] = {}
        self._addressed: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def on_host(self, tensor: Any) -> bool:
        """What a test makes outside a call is taken to be on the GPU, since `gpu_bench.torch_device` is "cpu"."""
        return tensor.layout == torch.strided and _storage(tensor) in self._on_host

    @contextmanager
    def placing(self, on_host: bool) -> Iterator[None]:
        """Within it, new tensors are meant to be on the host, or on the GPU."""
        outer, self._placing = self._placing, on_host
        try:
            yield
        finally:
            self._placing = outer

    @contextmanager
    def logging(self, log: Log) -> Iterator[None]:
        self.log, self.used_unknown, self.peak_bytes, self._held = log, False, 0, {}
        try:
            yield
        finally:
            self.log = None

    def written(self, found: Iterable[Any], through_addresses: bool) -> None:
        """A kernel would have written these, and perhaps those whose addresses were taken."""
        for tensor in tensors([*found, *(self._addressed.values() if through_addresses else ())]):
            self._unknown.add(_storage(tensor))
            if not tensor.is_floating_point():  # it may be used as an index
                with _disable_current_modes():
                    tensor.data.zero_()

    @contextmanager
    def following(self, as_on_gpu: Callable[[], AbstractContextManager[object]]) -> Iterator[None]:
        """The methods that are patched reach a tensor's memory without the dispatcher."""
        self._as_on_gpu = as_on_gpu
        mismatches = torch.testing._comparison.not_close_error_metas
        describe, data_ptr = torch.Tensor.__repr__, torch.Tensor.data_ptr

        def compare(actual: Any, expected: Any, *args: Any, **kwargs: Any) -> Any:
            """For `assert_close`, however that was imported."""
            return [] if self._any_unknown([actual, expected]) else mismatches(actual, expected, *args, **kwargs)

        def text(tensor: Any, **kwargs: Any) -> Any:
            unknown = f"tensor(<not computed>, size={tuple(tensor.shape)})"
            return unknown if self._any_unknown(tensor) else describe(tensor, **kwargs)

        def address(tensor: Any) -> Any:
            self._addressed[id(tensor)] = tensor
            return data_ptr(tensor)

        readers: dict[str, Any] = {name: self._reader(name) for name in ("tolist", "numpy", "__dlpack__")}
        with ExitStack() as stack:
            stack.enter_context(patch.multiple(torch.Tensor, __repr__=text, data_ptr=address, **readers))
            stack.enter_context(patch.object(torch.testing._comparison, "not_close_error_metas", compare))
            stack.enter_context(self)
            yield

    def compute(self, func: Any, args: Any, kwargs: Any) -> Any:
        name, inputs = func.overloadpacket.__name__, torch_steps.read_by(func, args, kwargs)
        if torch_steps.is_custom(func) and tensors([args, kwargs]):
            return self._run_body(func, args, kwargs)
        if self._any_unknown(torch_steps.needed_on_host(func, args, kwargs)):
            raise ValuesNeeded(name if torch.Tag.dynamic_output_shape in func.tags else None)
        unknown, result = self._any_unknown(inputs), NotImplemented
        large = sum(each.numel() for each in inputs) > 2 * _LARGE_ELEMENTS
        if large and (unknown or (name.startswith(_PRODUCTS) and self._may_skip())):
            result = _without_values(func, args, kwargs)
        try:
            unknown, result = (unknown, func(*args, **kwargs)) if result is NotImplemented else (True, result)
        except RuntimeError as error:
            if unknown:  # some, such as multinomial, check their input
                raise ValuesNeeded(f"{name} ({str(error).splitlines()[0]})") from None
            raise
        if unknown:
            self.used_unknown = True
            self._unknown.update(map(_storage, tensors([result, torch_steps.changed_by(func, args, kwargs)])))
        elif name in OVERWRITES and tensors(result) and result.nbytes == result.untyped_storage().nbytes():
            self._unknown.discard(_storage(result))
        self._place(result, [] if name == "lift_fresh" else tensors([args, kwargs]))
        return result

    def note(self, log: Log, func: Any, args: Any, kwargs: Any, result: Any) -> None:
        if not torch_steps.is_custom(func):  # its body has been logged
            super().note(log, func, args, kwargs, result)

    def _place(self, result: Any, operands: list[Any]) -> None:
        """Note where an operator's new tensors are meant to be, and what memory the call then holds."""
        on_host = all(map(self.on_host, operands)) if self._placing is None else self._placing
        if self.log is None and not operands:
            on_host = False
        for storage, tensor in {_storage(each): each for each in tensors(result)}.items():
            if storage in map(_storage, operands):
                continue
            if on_host:
                self._on_host.add(storage)
            elif self.log is not None:
                self._held = {each: size for each, size in self._held.items() if not each.expired()}
                self._held[storage] = tensor.untyped_storage().nbytes()
                self.peak_bytes = max(self.peak_bytes, sum(self._held.values()))

    def _run_body(self, func: Any, args: Any, kwargs: Any) -> Any:
        """A custom operator's body is a wrapper like any other, but PyTorch runs it with the modes turned off."""
        keys = torch._C.DispatchKey
        for_cuda = func.name() in OPDEFS and func.has_kernel_for_dispatch_key(keys.CUDA)
        with self, self._as_on_gpu():
            key = torch._C.DispatchKeySet(keys.CUDA if for_cuda else keys.CPU)
            result = func._handle.redispatch_boxed(key, *args, **kwargs)
        if self._any_unknown([args, kwargs]):  # a body in C++ may not use the dispatcher
            self._unknown.update(map(_storage, tensors([result, torch_steps.changed_by(func, args, kwargs)])))
        return result

    def _reader(self, name: str) -> Callable[..., Any]:
        original = getattr(torch.Tensor, name)

        def read(tensor: Any, *args: Any, **kwargs: Any) -> Any:
            if name == "tolist" and self.log is not None and not self.on_host(tensor):
                self.log.add("copy to the host", ".tolist()", read_bytes=tensor.nbytes)
                self.log.add("wait", ".tolist()")
            if self._any_unknown(tensor):
                raise ValuesNeeded(None)
            return original(tensor, *args, **kwargs)

        return read

    def _any_unknown(self, values: Any) -> bool:
        return bool(self._unknown) and any(_storage(tensor) in self._unknown for tensor in tensors(values))


def _without_values(func: Any, args: Any, kwargs: Any) -> Any:
    """Return the result in memory that is never touched, shaped by the meta kernel behind PyTorch's fake tensors.

    That is `NotImplemented` if there is no such kernel, and for a view, which costs nothing anyway.
    """

    def like(tensor: Any, device: str) -> Any:
        made = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)
        return made if device == "meta" or made.is_floating_point() else made.zero_()  # it may be used as an index

    if func.is_view or torch.Tag.inplace_view in func.tags or func.overloadpacket.__name__ == "_unsafe_view":
        return NotImplemented
    if changed := torch_steps.changed_by(func, args, kwargs):
        in_place = len(changed) == len(func._schema.returns) == 1 and changed[0] is args[0]
        return args[0] if in_place else NotImplemented
    kwargs = {name: "meta" if name == "device" else value for name, value in kwargs.items()}
    args, kwargs = tree_map_only(torch.Tensor, lambda each: like(each, "meta"), (args, kwargs))
    with suppress(NotImplementedError):
        return tree_map_only(torch.Tensor, lambda each: like(each, "cpu"), func(*args, **kwargs))
    return NotImplemented


def _storage(tensor: Any) -> StorageWeakRef:
    """Views share it. It keeps no memory alive, and is never equal to that of a later tensor."""
    return StorageWeakRef(tensor.untyped_storage())
