"""From what a layer returns or receives to rows of channels."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NoReturn, TypeAlias

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pad_sequence, unpack_sequence

from xfscore.torch._layers import Layer
from xfscore.torch._pooling import pooled
from xfscore.torch._targets import BatchTargets, LayerRows, for_each_position
from xfscore.torch._topk import Latents, TopK, TopKWatcher, as_topk, sparse_topk

Pool: TypeAlias = Literal["mean", "max", "first", "last"] | Callable[[Any, Any], Tensor]

_CHANNELS_FIRST = (
    *(nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d),
    *(nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm),
)


class OutputReader:
    """Turns the outputs of one layer into rows, and remembers what they have shown of it."""

    def __init__(self, layer: Layer, pool: Pool) -> None:
        self._layer, self._pool = layer, pool
        self._maybe_sequence_first = layer.sequence_first
        self._latents: Latents | None = None
        self._has_read = False
        # Whether the positions were still there to pool or pair, with no function in between.
        self.saw_positions = False

    def watcher(self) -> TopKWatcher | None:
        """What to run the module under, until an output has shown whether it is a top-k layer."""
        if self._has_read or self._layer.is_input or callable(self._pool):
            return None
        # Under any torch function mode, torch's attention refuses its encoder's nested tensors.
        if any(isinstance(part, nn.MultiheadAttention) for part in self._layer.module.modules()):
            return None
        return TopKWatcher()

    def rows(self, output: Any, targets: BatchTargets, watcher: TopKWatcher | None) -> LayerRows:
        """The rows of one output. ``watcher`` has seen the module make it."""
        # With return_indices, torch's own pooling layers return a pair that is no top-k.
        is_torch_pooling = type(self._layer.module).__module__ == nn.MaxPool1d.__module__
        pair = None if is_torch_pooling else as_topk(output)
        if pair is None:
            output, mask = _as_tensor(output, targets)
        else:
            output, mask = pair, targets.mask_on(pair.values.device)
        if callable(self._pool):
            X = _checked_result(self._pool(output, mask), targets)
        else:
            if pair is not None and watcher is not None:
                self._latents = watcher.latents_of(pair)
            X = self._channels_last(output) if pair is None else self._by_latent(pair)
            self._check_pairing(X, targets, tuple((output if pair is None else pair.values).shape))
            self.saw_positions = X.ndim > 2
            if self.saw_positions and not targets.per_position:
                X = pooled(X, self._pool, _mask_of_positions(mask, X))
        self._has_read = True
        return targets.rows(X, mask)

    def _channels_last(self, output: Tensor) -> Tensor:
        dim = _channel_dim(tuple(output.shape), self._layer) % output.ndim
        if dim == 1:
            self._maybe_sequence_first = False
        if dim == output.ndim - 1:
            return output
        return output.permute(*range(dim), *range(dim + 1, output.ndim), dim)

    def _by_latent(self, pair: TopK) -> Tensor:
        if self._latents is None:
            raise ValueError(
                "it gives values and indices, as torch.topk does, but the number of latents is "
                "unknown. To score them by latent, pass pool=lambda pair, mask: "
                "xfscore.torch.sparse_topk(*pair, size), or choose a layer that returns such a "
                "tensor. To score the values by slot, let pool return pair.values."
            )
        (dim, size), ndim = self._latents, pair.values.ndim
        if self._layer.channel_dim not in (None, dim, dim + ndim):
            return self._channels_last(pair.values)  # The layer picks positions, not channels.
        return sparse_topk(pair.values.movedim(dim, -1), pair.indices.movedim(dim, -1), size)

    def _check_pairing(self, X: Tensor, targets: BatchTargets, shape: tuple[int, ...]) -> None:
        """Refuses labels that are not those of X's rows. ``shape`` is the output's own."""
        positions, y_shape = tuple(X.shape[:-1]), targets.shape
        pairs = y_shape == (positions if targets.per_position else positions[: len(y_shape)])
        if self._maybe_sequence_first and len(positions) > 1:
            # Labels that fit axis 0 settle the layout, unless there are as many steps as samples.
            samples_fit_axis_1 = y_shape[:1] in ((), positions[1:2])
            if samples_fit_axis_1:
                raise ValueError(
                    "the model has modules with batch_first=False, so the samples may lie on axis "
                    f"1 of the shape {shape}. Pass a function as pool that says where they are, "
                    "such as lambda output, mask: output.mean(0), or output.transpose(0, 1) for "
                    "a label for each position."
                )
            self._maybe_sequence_first = not pairs
        if not pairs:
            _refuse_labels(targets, shape, positions, X.shape[-1])


def _refuse_labels(
    targets: BatchTargets, shape: tuple[int, ...], positions: tuple[int, ...], channels: int
) -> NoReturn:
    rows, causes = targets.shape, []
    if len(rows) > 1 and rows == (shape[0], *shape[2:]):
        causes.append("If the channels are on axis 1, pass channel_dim=1.")
    if len(rows) > 2 and rows == (positions[0], 1, *positions[1:]):
        causes.append("If y has a label for each position, pass y[:, 0].")
    if not targets.per_target and rows[:-1] in (positions, positions[:1]):
        causes.append("If y is multi-hot, pass per_target=True; if one-hot, y.argmax(-1).")
    then = ", followed by the axis of targets" if targets.per_target else ""
    raise ValueError(
        f"y has shape {tuple(targets.y.shape)}, but the output has shape {shape}, with {channels} "
        "channels. There must be a label for each sample on axis 0, or for each position, with "
        f"shape {positions}{then}. "
        + " ".join([*causes, "For another layout, pass a function as pool."])
    )


def _as_tensor(output: Any, targets: BatchTargets) -> tuple[Tensor, Tensor | None]:
    """The output's first tensor, strided or sparse COO, and the mask that goes with it."""
    if isinstance(output, Mapping | tuple | list) and not isinstance(output, PackedSequence):
        output = next(iter(output.values() if isinstance(output, Mapping) else output), None)
    if isinstance(output, PackedSequence):
        return _padded(unpack_sequence(output), targets)
    if not isinstance(output, Tensor):
        raise TypeError(
            f"the output gives a {type(output).__name__}. Choose a layer that returns a tensor, or "
            "a tuple that starts with one."
        )
    if output.is_nested:
        return _padded(list(output.unbind()), targets)
    output = output.dequantize() if output.is_quantized else output.detach()
    if output.layout != torch.strided:
        output = output.to_sparse_coo()
    return output, targets.mask_on(output.device)


def _padded(samples: list[Tensor], targets: BatchTargets) -> tuple[Tensor, Tensor]:
    """Sequences of different lengths, padded on the right to the length of y or of the mask."""
    if len({sample.shape[1:] for sample in samples}) != 1:
        raise ValueError(
            "the output is a nested tensor whose samples differ on another axis than their first. "
            "Choose a layer that gives (length, ...) for each sample, or pad the inputs."
        )
    lengths, device = [len(sample) for sample in samples], samples[0].device
    mask = targets.mask_on(device)
    length = max(*lengths, *targets.shape[1:2], *(() if mask is None else mask.shape[1:2]), 1)
    filler = samples[0].new_zeros(length, *samples[0].shape[1:])
    output = pad_sequence([*(sample.detach() for sample in samples), filler], batch_first=True)[:-1]
    real = torch.arange(length, device=device) < torch.tensor(lengths, device=device)[:, None]
    return output, real if mask is None else real & _mask_of_positions(mask, real[..., None])


def _checked_result(X: Any, targets: BatchTargets) -> Tensor:
    """What a function gave as ``pool``, if it has a row for each label."""
    rows = targets.shape
    if not isinstance(X, Tensor):
        got = f"a {type(X).__name__}"
    elif X.is_nested:
        got = "a nested tensor"
    elif X.ndim > max(len(rows), 1) and X.shape[: len(rows)] == rows:
        return X.detach()
    else:
        got = f"shape {tuple(X.shape)}"
    axes = ", ".join(map(str, rows)) or "batch"
    raise ValueError(f"pool gave {got}. Return a tensor of shape ({axes}, channels, ...).")


def _mask_of_positions(mask: Tensor | None, X: Tensor) -> Any:
    positions = tuple(X.shape[:-1])
    if mask is not None and mask.shape not in (positions, positions[:1]):
        raise ValueError(
            f"the mask has shape {tuple(mask.shape)}, but the output has the positions "
            f"{positions}. Pass a mask of that shape, or a function as pool."
        )
    return None if mask is None else for_each_position(mask, positions)


def _channel_dim(shape: tuple[int, ...], layer: Layer) -> int:
    dim = layer.channel_dim
    if len(shape) < 2:
        raise ValueError(
            f"the output has shape {shape}, without an axis of channels. Choose another layer, or "
            "pass a function as pool."
        )
    if dim is None:
        if len(shape) == 2 or isinstance(layer.module, _CHANNELS_FIRST):
            return 1
        if isinstance(layer.module, nn.Linear):
            return -1
        raise ValueError(
            f"a {type(layer.module).__name__} {'received' if layer.is_input else 'gave'} shape "
            f"{shape}, and channel_dim does not say which axis holds the channels. Pass "
            "channel_dim=1 for (batch, channels, ...) or channel_dim=-1 for (batch, ..., "
            "channels), or a dict of them by layer."
        )
    if not 0 < abs(dim) < len(shape):
        raise ValueError(
            f"channel_dim={dim} does not fit the output's shape {shape}. Pass one of the axes "
            "after the first, which holds the samples."
        )
    return dim
