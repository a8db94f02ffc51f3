"""A stand-in for a GPU: a torch device that is not the host, and counts what is asked of it.

A tensor on the double wraps a CPU tensor, which does the arithmetic. As on CUDA, it does not mix
with host tensors, NumPy cannot read it, and ``empty`` holds rubbish. Triton's kernels run on it in
the interpreter. It knows nothing of streams, of CUDA's own kernels or of time.

Tests get it through the ``backend`` and ``double`` fixtures, and ask what a call costs with::

    with counting() as cost:
        xfscore.fscore(X, y)
    assert len(cost.waits) <= 2
"""

import importlib.util
import traceback
import weakref
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing

from tests.backends import DOUBLE

aten = torch.ops.aten

# On CUDA these wait for the device, since the host needs a value or the size of the result.
WAITING = {
    "_local_scalar_dense", "equal", "allclose", "nonzero", "masked_select", "bincount", "isin",
    "_unique2", "unique_dim", "unique_consecutive", "_coalesce", "_to_sparse",
}  # fmt: skip
# These launch nothing, and neither do views.
FREE = {
    "empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "_unsafe_view",
    "dense_dim", "sparse_dim", "_nnz", "is_coalesced", "is_same_size",
}  # fmt: skip
# These read only as much of their first argument as they return.
GATHERS = {"index", "index_select", "gather", "take"}
# These write only as much of their first argument as they are given.
SCATTERS = {"index_put_", "index_add_", "index_copy_", "index_fill_", "scatter_", "scatter_add_"}


@dataclass
class Cost:
    """What the device was asked for. The lists name each event and the line that caused it."""

    # torch operations that launch a kernel or a copy; those that wait are listed apart.
    operations: list[str] = field(default_factory=list)
    waits: list[str] = field(default_factory=list)
    # Launches of Triton kernels, whose traffic is not in ``bytes``.
    launches: list[str] = field(default_factory=list)
    # Read and written by torch operations.
    bytes: int = 0
    # The bytes of the largest tensor that an operation made, and of all that went to the host.
    largest: int = 0
    downloaded: int = 0
    # The bytes of the tensors that operations have made: those alive now, and the most at once.
    alive: int = 0
    held: int = 0


_costs = []


@contextmanager
def counting():
    """Yields the ``Cost`` of what all threads do on the double within the block."""
    _costs.append(Cost())
    try:
        yield _costs[-1]
    finally:
        _costs.pop()


def _record(kind, name, moved=0, made=0, downloaded=0):
    for cost in _costs:
        callers = ((Path(f.f_code.co_filename), line) for f, line in traceback.walk_stack(None))
        ours = (f"{path.name}:{line}" for path, line in callers if "xfscore" in path.parts[-4:-1])
        getattr(cost, kind).append(f"{name} at {next(ours, 'the caller')}")
        cost.bytes += moved
        cost.largest = max(cost.largest, made)
        cost.downloaded += downloaded


def _hold(storage):
    def release(cost, size):
        cost.alive -= size

    for cost in _costs:
        cost.alive += storage.nbytes()
        cost.held = max(cost.held, cost.alive)
        weakref.finalize(storage, release, cost, storage.nbytes())


class DeviceTensor(torch.Tensor):
    """A tensor on the double, with its values in ``host``."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        strides = (host.stride(), host.storage_offset()) if host.layout == torch.strided else ()
        # A view is an inference tensor only if its base is one, whatever the mode.
        with torch.inference_mode(host.is_inference()):
            self = cls._make_wrapper_subclass(
                cls, host.shape, *strides, dtype=host.dtype, device=f"{DOUBLE}:0"
            )
        self.host = host
        return self

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        # In inference mode, operators such as ``reshape`` arrive before they are taken apart.
        result = operator.decompose(*args, **(kwargs or {}))
        return _run(operator, *args, **(kwargs or {})) if result is NotImplemented else result

    def __repr__(self):
        return f"DeviceTensor({self.host})"

    def __reduce_ex__(self, protocol):
        return _unpickled, (self.host,)

    def __deepcopy__(self, memo):
        return self.detach().clone().requires_grad_(self.requires_grad)

    def data_ptr(self):
        return self.host.data_ptr()

    def tolist(self):
        return self.detach().cpu().tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("A tensor on a device cannot be read by NumPy. Use Tensor.cpu() first.")
        return self.detach().cpu().numpy(force=True)

    # torch takes the wrapper of a sparse tensor for a dense one, so no gradient flows through it.
    @property
    def layout(self):
        return self.host.layout

    def to_sparse_coo(self):
        return self if self.layout == torch.sparse_coo else self.to_sparse()

    def to_sparse(self, **options):
        _record("waits", "to_sparse")
        return DeviceTensor(self.host.to_sparse(**options))

    def coalesce(self):
        return self if self.host.is_coalesced() else _run(aten._coalesce.default, self)


def _unpickled(host):
    _install()  # This may be another process.
    return host.to(DOUBLE)


def _tensors(values):
    if isinstance(values, list | tuple | dict):
        values = values.values() if isinstance(values, dict) else values
        return [tensor for value in values for tensor in _tensors(value)]
    return [values] if isinstance(values, torch.Tensor) else []


def _mapped(function, values):
    """The arguments or results of an operator, with the function applied to each tensor."""
    if isinstance(values, dict):
        return {key: _mapped(function, value) for key, value in values.items()}
    if type(values) in (list, tuple):
        return type(values)(_mapped(function, value) for value in values)
    return function(values) if isinstance(values, torch.Tensor) else values


def _unwrapped(values):
    return _mapped(lambda tensor: getattr(tensor, "host", tensor), values)


def _size(tensor):
    """The bytes that a tensor covers, without the repeats of a broadcast."""
    if tensor.layout != torch.strided:
        return 0
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return tensor.element_size() * torch.Size(size for size, step in steps if step).numel()


def _copy(target, source, non_blocking=False):
    """A copy within the device or across. Only an upload can go without waiting."""
    _unwrapped(target).copy_(_unwrapped(source))
    moved = _size(target) + _size(source)
    if source.numel() and target.is_cpu:
        _record("waits", "download", moved, downloaded=_size(source))
    elif source.numel():
        waits = source.is_cpu and not non_blocking
        _record("waits" if waits else "operations", "upload" if source.is_cpu else "copy", moved)
    return target


def _waits(name, args, kwargs):
    if name in ("index", "index_put_", "index_put"):
        indices = _tensors(args[1])
        fills = name != "index" and len(indices) == 1 and args[2].numel() == 1
        return any(i.is_cpu or (i.dtype == torch.bool and not fills) for i in indices)
    return name in WAITING or (name == "repeat_interleave" and "output_size" not in kwargs)


def _refuse_host_tensors(name, args, kwargs):
    """CUDA takes two things from the host: a single number, and indices."""
    if name in ("index", "index_put_", "index_put") and not args[0].is_cpu:
        args = args[2:]
    written = _tensors((args[:1] if name.endswith("_") else (), kwargs.get("out")))
    if any(t.is_cpu and (t.ndim or any(t is w for w in written)) for t in _tensors((args, kwargs))):
        raise RuntimeError(f"Expected all tensors to be on the same device, in {name}.")


def _run(operator, *args, **kwargs):
    """Runs one of torch's operators on the wrapped tensors, and records its cost."""
    name = operator.overloadpacket.__name__
    if name == "copy_":
        return _copy(*args, **kwargs)
    if name == "_copy_from":
        return _copy(args[1], args[0], *args[2:])
    if name == "_efficientzerotensor":  # It has no memory, which a wrapper could not tell.
        operator = aten.zeros.default
    to_host = kwargs.get("device") == torch.device("cpu")
    if name == "_to_copy" and (to_host or args[0].is_cpu):
        return _moved(args[0], **kwargs)
    if not name.endswith("_like"):
        _refuse_host_tensors(name, args, kwargs)

    host_args, host_kwargs = _unwrapped((args, kwargs))
    if "device" in kwargs:
        host_kwargs["device"] = torch.device("cpu")
    by_number = name in ("div", "div_") and not isinstance(args[1], DeviceTensor) and not kwargs
    if by_number and args[0].is_floating_point() and args[1] != 0:
        # CUDA multiplies by the reciprocal, which rounds twice.
        multiply = aten.mul if name == "div" else aten.mul_
        result = multiply(host_args[0], 1 / float(args[1]))
    else:
        with torch.inference_mode(args[0].is_inference()) if operator.is_view else nullcontext():
            result = operator(*host_args, **host_kwargs)
    if "empty" in name:
        result.untyped_storage().fill_(0xFF)  # NaN in every float type.

    if _costs and not (operator.is_view or name in FREE or to_host):
        read, written = list(map(_size, _tensors((args, kwargs)))), map(_size, _tensors(result))
        written = sum(read[1:]) if name in SCATTERS else sum(written)
        if name in GATHERS | SCATTERS:
            read[0] = written
        made = 0 if operator._schema.is_mutable else written
        kind = "waits" if _waits(name, args, kwargs) else "operations"
        _record(kind, name, sum(read) + written, made)
        for tensor in _tensors(result):
            if made and tensor.layout == torch.strided:
                _hold(tensor.untyped_storage())
    if to_host:
        return result
    result = _mapped(DeviceTensor, result)
    if operator._schema.is_mutable:
        return return_and_correct_aliasing(operator, args, kwargs, result)
    return result


def _moved(tensor, *, non_blocking=False, dtype=None, memory_format=None, **_):
    """``Tensor.to`` between the host and the device."""
    copy = aten._to_copy(_unwrapped(tensor), dtype=dtype, memory_format=memory_format)
    if tensor.numel() and tensor.is_cpu:
        _record("operations" if non_blocking else "waits", "upload", _size(copy), _size(copy))
    elif tensor.numel():
        _record("waits", "download", _size(copy), downloaded=_size(copy))
    return DeviceTensor(copy) if tensor.is_cpu else copy


def _adapt_triton():
    """Hands the interpreter the wrapped tensors, where it would copy them to the host and back."""
    from triton.runtime import interpreter

    interpret, patch_language = interpreter.GridExecutor.__call__, interpreter._patch_lang
    patched = {}

    def patch_once(function):
        # The interpreter would redo this at each call within a kernel: a third of its time.
        if function.__module__ not in patched:
            patched[function.__module__] = patch_language(function)
        return patched[function.__module__]

    def launch(executor, *args, **kwargs):
        on_device = {isinstance(tensor, DeviceTensor) for tensor in _tensors((args, kwargs))}
        if on_device == {True, False}:
            raise ValueError("A pointer argument cannot be accessed from Triton (cpu tensor?)")
        if True in on_device:
            _record("launches", executor.fn.__name__)
        patched.clear()
        return interpret(executor, *_unwrapped(args), **_unwrapped(kwargs))

    interpreter.GridExecutor.__call__, interpreter._patch_lang = launch, patch_once
    # Without its debug mode, the interpreter computes checks for overflow and then ignores them.
    builder = interpreter.interpreter_builder
    builder.options = replace(builder.options, sanitize_overflow=False)


class _Hooks(torch._C._acc.PrivateUse1Hooks):
    def is_available(self):
        return True

    def is_built(self):
        return True

    def has_primary_context(self, index):
        return True


class _Guard(torch._C._acc.DeviceGuard):
    def type_(self):
        return torch._C._autograd.DeviceType.PrivateUse1


@cache
def _install():
    """Fills torch's slot for a third-party device, which cannot be undone.

    Other tests then see what a CUDA build shows without a GPU: an accelerator that is unavailable.
    """
    # Autograd counts devices in its first pass, and would start a thread for this one.
    with torch.inference_mode(False), torch.enable_grad():
        torch.ones((), requires_grad=True).backward()
    module = SimpleNamespace(
        is_available=lambda: False,
        current_device=lambda: 0,
        device_count=lambda: 1,
        get_amp_supported_dtype=lambda: [torch.float16, torch.bfloat16],
        manual_seed_all=lambda seed: None,
        _is_in_bad_fork=lambda: False,
    )
    torch.utils.rename_privateuse1_backend(DOUBLE)
    torch._register_device_module(DOUBLE, module)
    hooks, guard = _Hooks(), _Guard()
    torch._C._acc.register_python_privateuseone_hook(hooks)
    torch._C._acc.register_python_privateuseone_device_guard(guard)

    # What makes a tensor on the device has no DeviceTensor among its arguments to catch the call.
    anything, operators = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    anything.fallback(_run, "PrivateUse1")
    anything.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    resizing = [aten.arange.default, aten.arange.start, aten.arange.start_step, aten.eye.default]
    routes = [(operator, "PrivateUse1") for operator in resizing]
    routes += [
        (aten._to_copy.default, f"{kind}PrivateUse1") for kind in ("", "Sparse", "SparseCsr")
    ]
    for operator, key in routes:
        operators.impl(operator, lambda *a, operator=operator, **k: _run(operator, *a, **k), key)
    if importlib.util.find_spec("triton"):
        _adapt_triton()
    return anything, operators, hooks, guard  # They are registered for as long as they live.


@contextmanager
def available():
    """Within the block, tensors can be put on the device ``DOUBLE`` and differentiated there."""
    _install()
    with torch.autograd.set_multithreading_enabled(False):
        yield
