"""Follows the tensors that hold no real values, since a kernel that was not launched would have written them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch._library.custom_ops import OPDEFS
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from pytest_gpuperf.kernels.frameworks.dry_run.stops import ValuesNeeded

_OVERWRITES = ("zero_", "fill_", "copy_")
_TORCHS_OWN = ("aten", "prim", "prims", "profiler", "c10d")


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
