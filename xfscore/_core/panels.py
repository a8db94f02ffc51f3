"""Work on a panel of columns at a time, so that only the results are held for all of them."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from xfscore._core.arrays import Array, Place
from xfscore._core.threads import run_all

# Cells (classes times features) whose sums and temporaries stay in the host's cache.
CACHED_CELLS = 1 << 16


def cut(d: int, width: int) -> list[slice]:
    """Panels of at most ``width`` of the d columns.

    All are equally wide, and the last overlaps its neighbour if it must. Every column then goes
    through the same arithmetic, so that identical columns tie.
    """
    if width >= d:
        return [slice(0, d)]
    even = -(-d // -(-d // width))
    width = min(-(-even // 16) * 16, width)  # Whole cache lines.
    starts = [*range(0, d - width, width), d - width]
    return [slice(start, start + width) for start in starts]


def cached_width(n_classes: int, d: int) -> int:
    """The columns whose sums stay in the host's cache; all d if two panels would not pay."""
    width = max(CACHED_CELLS // n_classes, 64)
    return width if d >= 2 * width else d


def keep_temporaries(size: int) -> None:
    """Makes glibc keep freed arrays of up to ``size`` bytes for reuse, by freeing one so large.

    Otherwise it returns them to the system after each step of a loop, which can triple the time.
    """
    np.empty(size, np.uint8)


def map_panels(
    function: Callable[[slice], Sequence[Array]],
    panels: list[slice],
    place: Place,
    stages: Iterable[list[slice]] | None = None,
) -> Sequence[Array]:
    """The arrays that a function gives for each panel, joined along their last axis.

    A last axis of length 1 stands for all columns, and stays so. The host's threads share the
    panels out. If the function gives no arrays for some panel, the result is of no use.
    ``stages`` yields the panels in runs, each of which is finished before the next is asked for.
    """
    if len(panels) == 1:
        return function(panels[0])
    d, stages = panels[-1].stop, stages or [panels]

    def is_shared(part: Array, panel: slice) -> bool:
        return part.shape[-1] != panel.stop - panel.start

    if place.xp is not np:
        overlap = panels[-2].stop - panels[-1].start
        results = [function(panel) for stage in stages for panel in stage]
        return [
            last
            if is_shared(last, panels[-1])
            else place.xp.concat([*parts, last[..., overlap:]], axis=-1)
            for *parts, last in zip(*results, strict=False)
        ]

    keep_temporaries(1 << 23)
    joined: dict[int, np.ndarray] = {}

    def fill(panel: slice) -> None:
        for position, part in enumerate(function(panel)):
            if is_shared(part, panel):
                joined[position] = part
                continue
            if position not in joined:  # Of two threads that get here, setdefault lets one win.
                joined.setdefault(position, np.empty((*part.shape[:-1], d), part.dtype))
            joined[position][..., panel] = part

    for stage in stages:
        run_all(fill, stage)
    return [joined[position] for position in range(len(joined))]
