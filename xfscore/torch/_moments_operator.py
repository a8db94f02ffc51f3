"""The moments of a training batch as one operator, which ``torch.compile`` keeps in its graph."""

from math import prod
from operator import index
from typing import Any

import torch
from torch import Tensor

from xfscore._core.arrays import place_of
from xfscore._core.rows import Rows
from xfscore._inputs import known_classes, leading_axes
from xfscore._reductions import gradients
from xfscore._reductions.moments import Moments
from xfscore.torch._moments import Request, choose_engine, n_slots_for, with_known_classes


def _listed(classes: range | list[int] | tuple[int, ...]) -> list[int]:
    if isinstance(classes, range):  # With dynamic shapes, its ends are symbols until asked for.
        classes = range(index(classes.start), index(classes.stop), index(classes.step))
    return list(classes)


def is_traceable(request: Request) -> bool:
    """Whether `traced_moments` takes the arguments."""
    X, y, weights, classes, ignored, _, _ = request
    return (
        isinstance(classes, (range, list, tuple))
        and known_classes.are_integers(_listed(classes), ignored)
        and isinstance(y, Tensor)
        and y.dtype in (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)
        and (weights is None or isinstance(weights, Tensor))
        and X.layout == torch.strided
        and X.numel() > 0
    )


def traced_moments(request: Request) -> Moments:
    X, y, weights, classes, *options = request
    weights = None if weights is None else weights.detach()
    return Moments(*_operator(X, y, weights, _listed(classes), *options)[:4])


# It uploads the classes, and may wait or raise: a CUDA graph could replay none of that.
@torch.library.custom_op(
    "xfscore::class_moments",
    mutates_args=(),
    schema="(Tensor X, Tensor y, Tensor? sample_weight, int[] classes, int? ignore_index, "
    "str nan_policy, str? engine) -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)",
    tags=[torch.Tag.cudagraph_unsafe],
)
def _operator(*arguments: Any) -> tuple[Tensor, ...]:
    """The fields of `Moments`, and each row's code and weight."""
    request = Request(*arguments)
    settings, batch = request.read()
    with batch.X.place.computing():
        if request.may_wait:
            settings.read_targets(batch)  # For its refusals.
        rows, sums = with_known_classes(
            settings, batch, choose_engine(settings, batch), request.may_wait
        )
    results = *sums, rows.codes, batch.X.place.zeros(0) if rows.weights is None else rows.weights
    # An operator's results share no memory.
    return tuple(torch.as_tensor(r).clone(memory_format=torch.contiguous_format) for r in results)


@_operator.register_fake
def _shapes(*arguments: Any) -> tuple[Tensor, ...]:
    X, y, weights, classes, ignored, nan_policy, _ = Request(*arguments)
    lead, real = leading_axes(tuple(X.shape), tuple(y.shape)), place_of(X).real
    n, d = prod(X.shape[:lead]), prod(X.shape[lead:])
    n_slots = n_slots_for(len(set(classes) - {ignored}), n)
    widths = d if nan_policy == "omit" else 1, d, d, d
    return (
        *(X.new_empty((n_slots, width), dtype=real) for width in widths),
        X.new_empty(n, dtype=torch.int64),
        X.new_empty(0 if weights is None else n, dtype=real),
    )


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    request, (count, shift, _, _, _, weights) = Request(*inputs), output
    ctx.save_for_backward(request.X, *output)
    ctx.mark_non_differentiable(count, shift, weights)
    ctx.omit, ctx.weighted = request.nan_policy == "omit", request.sample_weight is not None


def _backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
    X, *fields, codes, weights = ctx.saved_tensors
    rows = Rows(codes, fields[0].shape[0], weights if ctx.weighted else None)
    source = gradients.Source(rows, ctx.omit, skips=True, lead=None)
    return gradients.through_sums(X, source, Moments(*fields), *upstream[2:4]), *[None] * 6


_operator.register_autograd(_backward, setup_context=_save)
