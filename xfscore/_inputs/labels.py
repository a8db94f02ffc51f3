"""Class labels of any kind: when two are the same, and the classes of a y."""

import datetime as dt
from collections.abc import Iterable
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from xfscore._core.arrays import Array, Place, is_tensor, namespace, to_host
from xfscore._inputs import times
from xfscore._inputs.encoding import Encoded, encode

# PyTorch's label for padding. It is a default, and so may be ignored in a y of any type.
PADDING = -100

_BUILTIN = frozenset({str, int, float, bool, bytes, type(None)})


def is_null(label: Any) -> bool:
    """Whether the label is None, NaN, NaT or ``pandas.NA``."""
    equals_itself = label == label  # pandas.NA gives neither True nor False.
    return label is None or not (equals_itself is True or equals_itself is np.True_)


def scalar(label: Any) -> Any:
    """A NumPy scalar as a Python one, except for times, which would lose their unit."""
    return label.item() if isinstance(label, np.generic) and label.dtype.kind not in "Mm" else label


def _normalize(label: Any) -> Any:
    if type(label) in _BUILTIN:
        return label
    if isinstance(label, dt.date | dt.timedelta):
        return label if is_null(label) else times.normalized(label)
    if type(label) is tuple:
        return tuple(map(_normalize, label))
    if (is_tensor(label) or isinstance(label, np.ndarray)) and label.ndim == 0:
        return scalar(to_host(label)[()])
    return scalar(label)


def normalized(values: Iterable[Any]) -> list[Any]:
    """Labels in forms that are equal, and hash alike, whichever container they came from."""
    if isinstance(values, np.ndarray) and values.dtype.kind != "O":
        return list(values) if values.dtype.kind in "Mm" else values.tolist()
    return list(map(_normalize, values))


def in_order(labels: Any, name: str = "y") -> list[Any]:
    """The labels sorted, or an error that shows the types which cannot be compared."""
    try:
        return sorted(labels)
    except TypeError:
        examples = {type(label).__name__: label for label in labels}
        shown = " and ".join(f"{label!r} ({kind})" for kind, label in examples.items())
        raise TypeError(f"{name} mixes labels such as {shown}. Convert them to one type.") from None


def rounded_like(y: Any, label: Any) -> Any:
    """A number rounded to y's dtype, so that it matches the rows where ``y == label``."""
    if not (isinstance(label, int | float) and abs(label) < 2**128):
        return label
    if getattr(y.dtype, "kind", None) in ("b", "i", "u"):
        return label
    dtype = str(y.dtype).lower()  # pandas calls Arrow's types "halffloat[pyarrow]" and so on.
    if dtype.endswith("bfloat16"):
        return float(namespace(y).asarray(label, dtype=y.dtype))
    if "float16" in dtype or "halffloat" in dtype:
        return float(np.float16(label))
    if "float32" in dtype or "float[" in dtype:
        return float(np.float32(label))
    return label


def _kind(label: Any) -> str:
    """Labels of different kinds are never the same class."""
    if isinstance(label, str):
        return "text"
    if isinstance(label, np.timedelta64 | dt.timedelta):  # NumPy's counts as a Number.
        return "a duration"
    if isinstance(label, int | float | Number):
        return "a number"
    if isinstance(label, np.datetime64):
        return "a date or time without a zone"
    if isinstance(label, dt.datetime):
        return "a time with a zone"
    return "bytes" if isinstance(label, bytes) else "an object"


def check_can_occur(ignored: Any, labels: Iterable[Any], name: str, mixed: bool = False) -> None:
    """Refuses an ``ignore_index`` that is not of the kind of any label, and so would do nothing.

    Null and -100 pass. So does a word such as "?" among numbers whose container allows ``mixed``
    types, since another batch from it may hold that word.
    """
    kind, labels_kind = _kind(ignored), None
    if is_null(ignored) or (kind == "a number" and ignored == PADDING):
        return
    for label in labels:
        if not is_null(label):
            labels_kind = _kind(label)
            if labels_kind == kind:
                return
    is_word = kind == "text" and not _is_numeral(ignored)
    if labels_kind is None or (mixed and is_word and labels_kind == "a number"):
        return
    raise TypeError(
        f"ignore_index={ignored!r} is {kind}, so it matches nothing in {name}, where each value is "
        f"{labels_kind}. Pass ignore_index in that type, or leave it out."
    )


def _is_numeral(text: str) -> bool:
    return text in ("True", "False", "nan") or any(map(str.isdigit, text))


class Factors(NamedTuple):
    """The sorted classes that have rows, and how the rows of an encoded y map to them."""

    classes: list[Any]
    encoded: Encoded
    # The positions in the encoding's table that stand for a class, and the class of each: None if
    # there is one position for each class, in order.
    positions: list[int]
    class_of_position: list[int] | None
    # Whether some rows are left out.
    skips: bool
    # For a categorical y: the classes in the order of its categories.
    categories: list[Any] | None = None

    def codes(self, slots: list[int], place: Place) -> Array:
        """For each row the slot of its class, or -1 where the row is left out."""
        if self.class_of_position is not None:
            slots = [slots[number] for number in self.class_of_position]
        if slots == self.positions and not (self.skips or self.encoded.has_negative):
            return place.put(self.encoded.indices, place.index)
        table = np.full(self.encoded.size, -1)
        table[self.positions] = slots
        return self.encoded.look_up(table, place)


def factors(
    y: Any, place: Place, ignored: Any, kept: Array | None, check_ignored: bool = True
) -> Factors:
    """The classes of the rows that count: those in ``kept`` whose label is not ``ignored``."""
    encoded = encode(y, place) if kept is None else encode(y, place).keeping(kept)
    values, used = encoded.values, encoded.used()
    positions = used.tolist()
    if isinstance(values, np.ndarray):
        labels, are_integers = normalized(values[used]), values.dtype.kind in "biu"
    else:
        labels, are_integers = normalized([values[position] for position in positions]), False
    if are_integers and ignored is None and labels == sorted(labels):  # The usual case.
        return Factors(labels, encoded, positions, None, kept is not None)

    pairs = list(zip(labels, positions, strict=True))
    ignores_null = ignored is not None and is_null(ignored)
    if not are_integers and any(map(is_null, labels)):
        if not ignores_null:
            raise _null_label_error(encoded, [at for label, at in pairs if is_null(label)])
        pairs = [pair for pair in pairs if not is_null(pair[0])]
    if ignored is not None and not ignores_null:
        if check_ignored:
            is_list = isinstance(values, list)
            # All of a list is asked, since rows of weight 0 alone may be of the ignored kind.
            table = map(_normalize, values) if is_list else labels
            check_can_occur(ignored, table, "y", is_list and getattr(y.dtype, "kind", "") == "O")
        # The kinds are compared too, since NumPy lets a duration equal a number.
        ignored, kind = rounded_like(y, ignored), _kind(ignored)
        pairs = [pair for pair in pairs if pair[0] != ignored or _kind(pair[0]) != kind]

    position_of = dict(pairs)
    classes = in_order(position_of)
    if len(classes) == len(pairs):
        positions, class_of_position = [position_of[label] for label in classes], None
    else:  # Equal labels of different types have several positions.
        number_of = {label: number for number, label in enumerate(classes)}
        positions = [position for _, position in pairs]
        class_of_position = [number_of[label] for label, _ in pairs]
    skips = kept is not None or len(pairs) < len(labels)
    categories = list(position_of) if encoded.categorical else None
    return Factors(classes, encoded, positions, class_of_position, skips, categories)


def _null_label_error(encoded: Encoded, nulls: list[int]) -> ValueError:
    row = np.isin(to_host(encoded.indices) % encoded.size, nulls).argmax()
    return ValueError(
        f"y is NaN or null in row {row}. Drop the rows without a label, or give them one and pass "
        "it as ignore_index."
    )
