"""Where an array lives, and the few operations that the array API standard lacks."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, wraps
from typing import Any, NamedTuple, ParamSpec, TypeAlias, TypeVar

import array_api_compat as compat
import numpy as np

from xfscore._core.extras import imported
from xfscore._core.limits import host_memory

Array: TypeAlias = Any
P = ParamSpec("P")
R = TypeVar("R")

# NumPy has no bfloat16, so the view of such a tensor carries its bits under this dtype.
BFLOAT16 = np.dtype([("bfloat16", np.uint16)])
_NUMPY = np.ndarray | np.generic


def namespace(array: Array) -> Any:
    """The array API namespace. NumPy serves as it is, which spares small calls the wrappers."""
    if isinstance(array, _NUMPY):
        return np
    return imported("array_api_compat.torch") if is_tensor(array) else compat.array_namespace(array)


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def untraced(function: Callable[P, R]) -> Callable[P, R]:
    """Keeps ``torch.compile`` out of a function, whose NumPy calls it would try to translate."""

    @wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> R:
        torch = sys.modules.get("torch")
        if torch is not None and torch.compiler.is_compiling():
            return torch.compiler.disable(function)(*arguments, **options)
        return function(*arguments, **options)

    return call


def view_tensor(tensor: Array) -> np.ndarray:
    """A NumPy view of a CPU tensor, or a copy of one that is on a device."""
    torch = sys.modules["torch"]
    if tensor.dtype == torch.bfloat16:
        return tensor.detach().view(torch.int16).numpy(force=True).view(BFLOAT16)
    return tensor.numpy(force=True)


def widened(array: np.ndarray) -> np.ndarray:
    """The array in a dtype that NumPy can compute with."""
    if array.dtype == BFLOAT16:
        return (array.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return array


def to_host(array: Array) -> np.ndarray:
    """The values as a NumPy array, from any library and device."""
    if isinstance(array, np.ndarray):
        return array
    if is_tensor(array):
        return widened(view_tensor(array))
    if compat.is_cupy_array(array):
        return array.get()
    if hasattr(array, "__dlpack__") and hasattr(array, "__array_namespace__"):
        return np.from_dlpack(array, device="cpu")
    return np.asarray(array)


def to_host_together(*arrays: Array) -> list[np.ndarray]:
    """`to_host` of each. Those on a device travel in one transfer, and so cost one wait."""
    remote = [i for i, array in enumerate(arrays) if _is_on_accelerator(array)]
    if len(remote) < 2:
        return [to_host(array) for array in arrays]
    parts = [_as_bytes(arrays[i]) for i in remote]
    received, start, results = to_host(namespace(parts[0]).concat(parts)), 0, list(arrays)
    for i, part in zip(remote, parts, strict=True):
        chunk, start = received[start : start + part.shape[0]], start + part.shape[0]
        # The copy aligns the values.
        results[i] = chunk.copy().view(numpy_dtype(arrays[i])).reshape(arrays[i].shape)
    return [widened(to_host(array)) for array in results]


def _is_on_accelerator(array: Array) -> bool:
    if isinstance(array, np.ndarray):
        return False
    return not array.is_cpu if is_tensor(array) else compat.is_cupy_array(array)


def _as_bytes(array: Array) -> Array:
    if not is_tensor(array):
        return array.ravel().view(np.uint8)
    # A single entry may have any stride, which a view of another dtype does not accept.
    flat = array.detach().contiguous().as_strided([array.numel()], [1])
    return flat.view(sys.modules["torch"].uint8)


def numpy_dtype(array: Array) -> np.dtype:
    """The dtype of a tensor or of a NumPy or CuPy array, as NumPy has it."""
    if not is_tensor(array):
        return array.dtype
    name = str(array.dtype).removeprefix("torch.")
    return BFLOAT16 if name == "bfloat16" else np.dtype(name)


def is_floating(array: Array) -> bool:
    """``isdtype(array.dtype, "real floating")``, which NumPy and CuPy refuse for bfloat16."""
    return "float" in str(array.dtype)


class Place(NamedTuple):
    """A library and a device, with the dtypes of its sums and of its indices."""

    xp: Any
    device: Any
    real: Any
    index: Any  # type: ignore[assignment]

    def put(self, array: Array, dtype: Any) -> Array:
        """The array here, in ``dtype``. One that is here already is not copied."""
        xp = self.xp
        if xp is np:
            return to_host(array).astype(dtype, copy=False)
        if namespace(array) is xp and compat.device(array) == self.device:
            return xp.astype(array, dtype, copy=False)
        # Narrowed on the host, since the device may lack the wider dtype.
        kind, limits = ("f", xp.finfo(dtype)) if dtype == self.real else ("i", xp.iinfo(dtype))
        host = np.array(to_host(array), f"{kind}{limits.bits // 8}", order="C")
        if compat.is_torch_namespace(xp):
            # CUDA has read `host` when the call returns. MPS would read it after it is freed.
            non_blocking = self.device.type != "mps"
            return sys.modules["torch"].from_numpy(host).to(self.device, non_blocking=non_blocking)
        return xp.asarray(host, device=self.device)

    def zeros(self, *shape: int) -> Array:
        return self.xp.zeros(shape, dtype=self.real, device=self.device)

    def arange(self, stop: int) -> Array:
        return self.xp.arange(stop, dtype=self.index, device=self.device)

    def computing(self) -> AbstractContextManager[Any]:
        """Makes the device current, and lets NaN pass quietly: the callers look for it."""
        if self.xp is not np and compat.is_cupy_namespace(self.xp):
            return _on_cupy_device(self.device)
        return np.errstate(all="ignore")

    def memory(self) -> float:
        """The bytes that the device has, or that the host allows this process."""
        if compat.is_cupy_namespace(self.xp):
            return self.device.mem_info[1]
        if getattr(self.device, "type", None) == "cuda":
            return sys.modules["torch"].cuda.get_device_properties(self.device).total_memory
        return host_memory()


HOST = Place(np, "cpu", np.dtype(np.float64), np.dtype(np.int64))


@contextmanager
def _on_cupy_device(device: Any) -> Iterator[None]:
    with device, np.errstate(all="ignore"):
        yield


def place_of(array: Array) -> Place:
    if isinstance(array, np.ndarray):
        return HOST
    xp, device = namespace(array), compat.device(array)
    if compat.is_cupy_array(array):
        return Place(xp, device, xp.float64, xp.int64)
    return _place(xp, device)


@cache
def _place(xp: Any, device: Any) -> Place:
    info = xp.__array_namespace_info__()
    reals = info.dtypes(device=device, kind="real floating")
    real = reals.get("float64", xp.float32)
    return Place(xp, device, real, info.default_dtypes(device=device)["indexing"])


def computing_on(value: object) -> AbstractContextManager[Any]:
    """`Place.computing` if the value is a dense or sparse array on a GPU, and else nothing."""
    if type(value).__module__.startswith("cupyx.scipy.sparse"):
        value = value.data  # type: ignore[attr-defined]
    return place_of(value).computing() if _is_on_accelerator(value) else nullcontext()


def copied(array: Array) -> Array:
    if isinstance(array, np.ndarray):
        return np.array(array)
    with computing_on(array):
        return namespace(array).asarray(array, copy=True)


def writable(array: Array) -> Array:
    """The array, or a copy of a tensor from inference mode, which cannot be updated outside it."""
    if is_tensor(array) and array.is_inference():
        return array if sys.modules["torch"].is_inference_mode_enabled() else array.clone()
    return array


def has_scatter(array: Array) -> bool:
    """Whether the array's library can assign through an array of indices."""
    return isinstance(array, np.ndarray) or is_tensor(array) or compat.is_cupy_array(array)


def take_rows(array: Array, rows: Array) -> Array:
    if is_tensor(array) and not array.dtype.is_signed and array.element_size() > 1:
        signed = getattr(sys.modules["torch"], f"int{8 * array.element_size()}")
        return array.view(signed)[rows].view(array.dtype)  # CUDA indexes no wide unsigned type.
    # NumPy's take would first copy the whole of an array that is not contiguous.
    return array[rows] if has_scatter(array) else namespace(array).take(array, rows, axis=0)


def put_rows(array: Array, rows: Array, values: Array) -> Array:
    """The array with the given distinct rows replaced: in place, where its library can."""
    if has_scatter(array):
        array[rows] = values
        return array
    place, source = place_of(array), np.full(array.shape[0], -1)
    source[to_host(rows)] = np.arange(rows.shape[0])
    picked = take_rows(values, place.put(np.maximum(source, 0), place.index))
    source = source.reshape(-1, *[1] * (array.ndim - 1))
    return place.xp.where(place.put(source, place.index) < 0, array, picked)


def add_at(array: Array, indices: Array, values: Array) -> None:
    """Adds values to a 1-D NumPy, torch or CuPy array; a repeated index adds each of its values."""
    if is_tensor(array):
        array.index_add_(0, indices, values)
    elif isinstance(array, np.ndarray):
        np.add.at(array, indices, values)
    # CuPy's add.at takes only the dtypes that CUDA adds atomically.
    elif array.dtype == np.bool_:
        array[indices[values]] = True
    elif array.dtype == np.int64:
        sys.modules["cupy"].add.at(array.view(np.uint64), indices, values)
    else:
        sys.modules["cupy"].add.at(array, indices, values)


def added_at(array: Array, indices: Array, values: Array) -> Array:
    """`add_at` on a copy."""
    if is_tensor(array):
        return array.index_add(0, indices, values)
    add_at(result := copied(array), indices, values)
    return result


def mark(flags: Array, indices: Array) -> None:
    """Sets entries of a NumPy, torch or CuPy array to one, without waiting for its device."""
    if is_tensor(flags):
        flags.index_fill_(0, indices, True)
    else:
        flags[indices] = True


def replace_where(values: Array, flags: Array, number: float) -> Array:
    """The values with a number where flagged. The flags broadcast to the values' shape."""
    if is_tensor(values):  # torch.where would first make a tensor of the number.
        return values.masked_fill(flags, number)
    return namespace(values).where(flags, number, values)


def sum_of_others(field: Array) -> Array:
    """For each row the sum of the others. A total less the row itself would cancel."""
    xp = namespace(field)
    if xp is np and field.shape[1] >= 512:  # NumPy would walk down each column, slowly.
        others, after = np.zeros_like(field), np.zeros_like(field[0])
        for row in range(1, len(field)):
            np.add(others[row - 1], field[row - 1], out=others[row])
        for row in range(len(field) - 1, 0, -1):
            after += field[row]
            others[row - 1] += after
        return others
    before = xp.cumulative_sum(field[:-1, ...], axis=0, include_initial=True)
    after = xp.cumulative_sum(xp.flip(field[1:, ...], axis=0), axis=0, include_initial=True)
    return before + xp.flip(after, axis=0)
