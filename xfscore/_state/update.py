"""From a caller's X, y and weights to the next state, whether X is in memory or lazy."""

from collections.abc import Callable
from typing import Any

from xfscore._core.arrays import place_of
from xfscore._core.extras import imported
from xfscore._inputs import Batch, Features, annotated, lazy
from xfscore._state.settings import Settings
from xfscore._state.snapshot import Snapshot
from xfscore._state.state import State, add_batch, add_snapshot


def is_lazy(X: object) -> bool:
    return lazy.is_lazy(X) or annotated.holds_dask(X)


def _dask() -> Any:
    return imported("xfscore._state.dask")


def fetch_if_small(X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
    if not lazy.is_lazy(X):
        return X, y, sample_weight
    return _dask().fetch_if_small(X, y, sample_weight)


def reduce_lazy(
    settings: Settings, X: Any, y: Any, sample_weight: Any, check: Any = None, earlier: Any = None
) -> Snapshot | None:
    X, y, sample_weight, annotate = annotated.unwrap(X, y, sample_weight)
    part = _dask().reduce(settings, X, y, sample_weight, check, earlier)
    return part and part._replace(features=annotate(part.features))


def by_columns(
    settings: Settings, X: Any, y: Any, sample_weight: Any, work: Callable[[Batch], Any]
) -> list[tuple[Features, Any]]:
    """For each block of a lazy X's columns: its features, and what ``work`` makes of it."""
    return imported("xfscore._state.dask_columns").by_columns(settings, X, y, sample_weight, work)


def in_strips(
    settings: Settings, X: Any, y: Any, sample_weight: Any
) -> tuple[Batch, list[tuple[slice, Callable[[], Any]]]]:
    """A batch with a stand-in for a lazy X, and the strips of its columns, each to be computed."""
    return imported("xfscore._state.dask_columns").in_strips(settings, X, y, sample_weight)


def update(state: State, X: Any, y: Any, sample_weight: Any) -> State:
    X, y, sample_weight = fetch_if_small(X, y, sample_weight)
    if not is_lazy(X):
        return add_batch(state, state.settings.read_batch(X, y, sample_weight))
    part = reduce_lazy(state.settings, X, y, sample_weight, earlier=state.features)
    return state if part is None else add_snapshot(state, part, place_of(part.sums.count))
