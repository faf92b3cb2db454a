"""Logs PyTorch's operators as they are dispatched. It is imported only once the test has imported PyTorch."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from pytest_gpuperf.kernels.frameworks.steps import Log, touched_bytes, watching_graphs, watching_method

OVERWRITES = ("zero_", "fill_", "copy_")
_NO_KERNEL = ("empty", "new_empty", "_unsafe_view", "_local_scalar_dense", "record_stream", "_pin_memory")
_GATHERS = ("embedding", "index", "index_select", "gather", "take")
_SCATTERS = ("index_put_", "_index_put_impl_", "index_copy_", "index_add_", "scatter_", "scatter_add_")
_TORCHS_OWN = ("aten", "prim", "prims", "profiler", "c10d")


def tensors(values: Any) -> list[Any]:
    return [each for each in tree_leaves(values) if isinstance(each, torch.Tensor) and each.layout == torch.strided]


def is_custom(func: Any) -> bool:
    return func.namespace not in _TORCHS_OWN


def read_by(func: Any, args: Any, kwargs: Any) -> list[Any]:
    """Return the tensors whose values the operator takes."""
    name = func.overloadpacket.__name__
    if name.endswith("_like") or name.startswith("new_"):
        return []
    return tensors([args[name in OVERWRITES :], {key: value for key, value in kwargs.items() if key != "out"}])


def changed_by(func: Any, args: Any, kwargs: Any) -> list[Any]:
    given = dict(zip((each.name for each in func._schema.arguments), args, strict=False)) | kwargs
    return tensors([given.get(each.name) for each in func._schema.arguments if each.is_write])


def needed_on_host(func: Any, args: Any, kwargs: Any) -> list[Any]:
    """Return the tensors whose values become a Python number, or the shape of the result."""
    if func.overloadpacket.__name__ in ("index", "masked_select"):
        return [each for each in tensors(args[1:]) if each.dtype in (torch.bool, torch.uint8)]
    decides = torch.Tag.data_dependent_output in func.tags or torch.Tag.dynamic_output_shape in func.tags
    return tensors(args) if decides and kwargs.get("output_size") is None else []


class Operators(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, log: Log | None = None) -> None:
        super().__init__()
        self.log = log

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # True imports Dynamo, which takes seconds

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # False would make `torch.compile` give up its graphs

    def on_host(self, tensor: Any) -> bool:
        return not tensor.is_cuda

    def compute(self, func: Any, args: Any, kwargs: Any) -> Any:
        return func(*args, **kwargs)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not isinstance(func, torch._ops.OpOverload):
            return func(*args, **kwargs)
        if torch.is_inference_mode_enabled() and func._can_decompose():  # autograd does this in other modes
            with self:
                return func.decompose(*args, **kwargs)
        if self.log is not None and not all(map(self.on_host, needed_on_host(func, args, kwargs))):
            self.log.add("wait", _spelling(func, kwargs))
        result = self.compute(func, args, kwargs)
        if self.log is not None:
            self.note(self.log, func, args, kwargs, result)
        return result

    def note(self, log: Log, func: Any, args: Any, kwargs: Any, result: Any) -> None:
        name, spelling = func.overloadpacket.__name__, _spelling(func, kwargs)
        if name == "lift_fresh" and not self.on_host(result):  # its copy was made behind the dispatcher's back
            log.add("copy from the host", "torch.tensor()", written_bytes=result.nbytes)
        if func.is_view or torch.Tag.inplace_view in func.tags or name.startswith(_NO_KERNEL):
            log.has_views |= func.is_view and not all(map(self.on_host, tensors(result)))
            return
        inputs, outputs = read_by(func, args, kwargs), changed_by(func, args, kwargs) or tensors(result)
        read, written = (
            sum(touched_bytes(each) for each in side if not self.on_host(each)) for side in (inputs, outputs)
        )
        sent = sum(touched_bytes(each) for each in inputs if self.on_host(each) and (each.ndim or "copy" in name))
        if read and outputs and not written:
            log.add("copy to the host", spelling, read_bytes=read)
            if not (kwargs.get("non_blocking") or (name == "copy_" and any(args[2:]))):
                log.add("wait", spelling)
        elif sent and written:
            log.add("copy from the host", spelling, written_bytes=sent)
        elif name in _GATHERS and written:  # it touches only as much of its first operand as it gives or takes
            log.add("launch", spelling, min(read, read - touched_bytes(args[0]) + written), written)
        elif name in _SCATTERS and written:
            log.add("launch", spelling, read - written, min(written, read - written))
        elif written:
            log.add("launch", spelling, read, written)


def _spelling(func: Any, kwargs: Any) -> str:
    """Name an operator as it is usually written."""
    name = func.overloadpacket.__name__
    if name == "clone" and kwargs.get("memory_format") is torch.contiguous_format:
        return ".contiguous()"
    return {"clone": ".clone()", "_to_copy": ".to()", "_local_scalar_dense": ".item()"}.get(name, name.lstrip("_"))


@contextmanager
def watching_waits(log: Log, *owners: object) -> Iterator[None]:
    """Log each call of the owners' `synchronize`."""
    with ExitStack() as stack:
        for owner in owners:
            stack.enter_context(
                watching_method(owner, "synchronize", lambda *_, **__: log.add("wait", "synchronize()"))
            )
        yield


@contextmanager
def watching(log: Log) -> Iterator[None]:
    """Log a call on a GPU. `torch.compile` runs what it has, since it would otherwise compile the watcher too."""
    with ExitStack() as stack:
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("eager_on_recompile"))
        stack.enter_context(watching_waits(log, torch.cuda, torch.cuda.Stream, torch.cuda.Event))
        with watching_graphs(log), Operators(log):
            yield
