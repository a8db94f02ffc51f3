"""A vector of float64 lanes for Numba kernels, read and written at raw addresses.

LLVM maps the vector to whatever the processor has. Stating it, instead of hoping for loop
vectorisation, keeps the sums in registers and gives each column the same arithmetic without
``fastmath``.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16
VECTOR_BYTES = 8 * LANES

_I1, _I8, _I32, _I64 = map(ir.IntType, (1, 8, 32, 64))


def whole_lanes(columns: int) -> int:
    return max(-(-columns // LANES), 1) * LANES


def _lanes(element: Any) -> Any:
    return ir.VectorType(element, LANES)


def _constant(element: Any, value: float) -> Any:
    return ir.Constant(_lanes(element), [value] * LANES)


class _Lanes(types.Type):
    def __init__(self, element: Any) -> None:
        self.llvm = _lanes(element)
        super().__init__(f"lanes({element})")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        super().__init__(manager, lanes, lanes.llvm)


_VECTOR, _MASK = _Lanes(ir.DoubleType()), _Lanes(_I1)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = builder.module.globals.get(name) or ir.Function(builder.module, kind, name)
    return builder.call(function, arguments)


def _splat(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.Constant(_lanes(value.type), None), value, _I32(0))
    return builder.shuffle_vector(first, first, _constant(_I32, 0))


def _operator(function: Any, operand: _Lanes, result: _Lanes, emit: Callable[..., Any]) -> None:
    type_callable(function)(lambda _: lambda a, b: result if a == b == operand else None)
    lower_builtin(function, operand, operand)(lambda _, builder, __, pair: emit(builder, *pair))


_operator(operator.add, _VECTOR, _VECTOR, ir.IRBuilder.fadd)
_operator(operator.sub, _VECTOR, _VECTOR, ir.IRBuilder.fsub)
_operator(operator.mul, _VECTOR, _VECTOR, ir.IRBuilder.fmul)
_operator(operator.truediv, _VECTOR, _VECTOR, ir.IRBuilder.fdiv)
_operator(operator.gt, _VECTOR, _MASK, lambda builder, a, b: builder.fcmp_ordered(">", a, b))
_operator(operator.eq, _VECTOR, _MASK, lambda builder, a, b: builder.fcmp_ordered("==", a, b))
_operator(operator.ne, _VECTOR, _MASK, lambda builder, a, b: builder.fcmp_unordered("!=", a, b))
_operator(operator.or_, _MASK, _MASK, ir.IRBuilder.or_)


def _emitting(signature: Any, emit: Callable[..., Any]) -> tuple[Any, Callable[..., Any]]:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        value = emit(builder, *arguments)
        return context.get_dummy_value() if signature.return_type == types.void else value

    return signature, generate


@intrinsic
def splat(_: Any, value: Any) -> Any:
    return _emitting(_VECTOR(types.float64), _splat)


@intrinsic
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    return _emitting(_VECTOR(_MASK, _VECTOR, _VECTOR), ir.IRBuilder.select)


@intrinsic
def any_lane(_: Any, mask: Any) -> Any:
    name = f"llvm.vector.reduce.or.v{LANES}i1"
    return _emitting(types.boolean(_MASK), lambda builder, m: _call(builder, name, _I1, m))


def _math(name: str, arity: int) -> Any:
    def emit(builder: Any, *arguments: Any) -> Any:
        return _call(builder, f"llvm.{name}.v{LANES}f64", _VECTOR.llvm, *arguments)

    return _emitting(_VECTOR(*[_VECTOR] * arity), emit)


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    return _math("fmuladd", 3)


@intrinsic
def absolute(_: Any, a: Any) -> Any:
    return _math("fabs", 1)


@intrinsic
def floor(_: Any, a: Any) -> Any:
    return _math("floor", 1)


def _load(builder: Any, address: Any, kind: Any) -> Any:
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)


def _store(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, builder.inttoptr(address, value.type.as_pointer()), align=1)


def _first_lanes(builder: Any, count: Any) -> Any:
    ramp = ir.Constant(_lanes(_I32), list(range(LANES)))
    return builder.icmp_signed("<", ramp, _splat(builder, builder.trunc(count, _I32)))


def _load_first(builder: Any, address: Any, count: Any, element: Any) -> Any:
    """The first ``count`` lanes, and zero in the others, whose memory is not touched."""
    kind = _lanes(element)
    with builder.if_else(builder.icmp_signed(">=", count, _I64(LANES)), True) as (full, partial):
        with full:
            whole, whole_block = _load(builder, address, kind), builder.block
        with partial:
            name = f"llvm.masked.load.v{LANES}{element.intrinsic_name}.p0"
            pointer, zero = builder.inttoptr(address, kind.as_pointer()), ir.Constant(kind, None)
            some = _call(builder, name, kind, pointer, _I32(1), _first_lanes(builder, count), zero)
            some_block = builder.block
    value = builder.phi(kind)
    value.add_incoming(whole, whole_block)
    value.add_incoming(some, some_block)
    return value


@intrinsic
def load(_: Any, address: Any) -> Any:
    return _emitting(_VECTOR(types.int64), lambda builder, at: _load(builder, at, _VECTOR.llvm))


@intrinsic
def store(_: Any, address: Any, value: Any) -> Any:
    return _emitting(types.void(types.int64, _VECTOR), _store)


@intrinsic
def store_first(_: Any, address: Any, count: Any, value: Any) -> Any:
    def emit(builder: Any, address: Any, count: Any, value: Any) -> None:
        with builder.if_else(builder.icmp_signed(">=", count, _I64(LANES))) as (full, partial):
            with full:
                _store(builder, address, value)
            with partial:
                name = f"llvm.masked.store.v{LANES}f64.p0"
                pointer = builder.inttoptr(address, value.type.as_pointer())
                mask = _first_lanes(builder, count)
                _call(builder, name, ir.VoidType(), value, pointer, _I32(1), mask)

    return _emitting(types.void(types.int64, types.int64, _VECTOR), emit)


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Asks for a cache line ahead of its use. Any address is harmless."""

    def emit(builder: Any, address: Any) -> None:
        pointer = builder.inttoptr(address, _I8.as_pointer())
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, _I32(0), _I32(3), _I32(1))

    return _emitting(types.void(types.int64), emit)


def _bits(dtype: str) -> int:
    return int("".join(filter(str.isdigit, dtype)) or 8)


def _element(dtype: str) -> Any:
    floats = {"float32": ir.FloatType(), "float64": ir.DoubleType()}
    return floats.get(dtype) or ir.IntType(_bits(dtype))


def _from_float16(builder: Any, bits: Any) -> Any:
    # Without LLVM's half type, which needs a runtime library on some processors.
    single = _lanes(ir.FloatType())
    size = builder.and_(bits, _constant(_I32, 0x7FFF))
    special = builder.icmp_signed(">=", size, _constant(_I32, 0x7C00))
    bias = builder.select(special, _constant(_I32, 224 << 23), _constant(_I32, 112 << 23))
    normal = builder.add(builder.shl(size, _constant(_I32, 13)), bias)
    small = builder.fmul(builder.sitofp(size, single), _constant(ir.FloatType(), 2.0**-24))
    is_small = builder.icmp_signed("<", size, _constant(_I32, 0x400))
    magnitude = builder.select(is_small, builder.bitcast(small, bits.type), normal)
    return builder.or_(magnitude, builder.shl(builder.xor(bits, size), _constant(_I32, 16)))


def _to_float64(builder: Any, raw: Any, dtype: str) -> Any:
    if dtype in ("float16", "bfloat16"):
        bits = builder.zext(raw, _lanes(_I32))
        wide = builder.shl(bits, _constant(_I32, 16))
        wide = _from_float16(builder, bits) if dtype == "float16" else wide
        raw = builder.bitcast(wide, _lanes(ir.FloatType()))
    elif dtype == "bool":
        raw = builder.icmp_unsigned("!=", raw, _constant(_I8, 0))
    if "float" in dtype:
        return builder.fpext(raw, _VECTOR.llvm)
    return (builder.sitofp if dtype.startswith("int") else builder.uitofp)(raw, _VECTOR.llvm)


@intrinsic(prefer_literal=True)
def fetch(_: Any, address: Any, count: Any, dtype: Any) -> Any:
    """Up to ``LANES`` consecutive values of the named dtype, as float64; zero in other lanes."""
    name = dtype.literal_value

    def emit(builder: Any, address: Any, count: Any, _: Any) -> Any:
        return _to_float64(builder, _load_first(builder, address, count, _element(name)), name)

    return _emitting(_VECTOR(types.int64, types.int64, dtype), emit)


@intrinsic(prefer_literal=True)
def transpose(_: Any, columns: Any, offset: Any, target: Any, dtype: Any) -> Any:
    """Copies ``LANES`` values, from ``offset`` bytes into each of ``LANES`` columns, into rows.

    ``columns`` is the address of a table of the columns' addresses.
    """
    kind, half = _lanes(_element(dtype.literal_value)), LANES // 2
    low, high = ([start + i // 2 + i % 2 * LANES for i in range(LANES)] for start in (0, half))
    picks = [ir.Constant(_lanes(_I32), lanes) for lanes in (low, high)]

    def emit(builder: Any, columns: Any, offset: Any, target: Any, _: Any) -> None:
        starts = [_load(builder, builder.add(columns, _I64(8 * i)), _I64) for i in range(LANES)]
        vectors = [_load(builder, builder.add(start, offset), kind) for start in starts]
        # Interleaving the first half with the second, log2(LANES) times, transposes a square.
        for _ in range(half.bit_length()):
            pairs = zip(vectors[:half], vectors[half:], strict=True)
            vectors = [builder.shuffle_vector(a, b, pick) for a, b in pairs for pick in picks]
        for row, vector in enumerate(vectors):
            at = builder.add(target, _I64(row * LANES * _bits(dtype.literal_value) // 8))
            _store(builder, at, vector)

    return _emitting(types.void(*[types.int64] * 3, dtype), emit)


@intrinsic(prefer_literal=True)
def copy_value(_: Any, source: Any, target: Any, dtype: Any) -> Any:
    def emit(builder: Any, source: Any, target: Any, _: Any) -> None:
        _store(builder, target, _load(builder, source, ir.IntType(_bits(dtype.literal_value))))

    return _emitting(types.void(types.int64, types.int64, dtype), emit)


@intrinsic
def peek(_: Any, address: Any) -> Any:
    """The one float64 at an address."""
    double = ir.DoubleType()
    return _emitting(types.float64(types.int64), lambda builder, at: _load(builder, at, double))


@intrinsic
def poke(_: Any, address: Any, value: Any) -> Any:
    """Writes the first lane alone."""

    def emit(builder: Any, address: Any, value: Any) -> None:
        _store(builder, address, builder.extract_element(value, _I32(0)))

    return _emitting(types.void(types.int64, _VECTOR), emit)


@intrinsic
def seldom(_: Any, condition: Any) -> Any:
    """The condition. The compiler is told that it is mostly false, and plans its registers so."""

    def emit(builder: Any, condition: Any) -> Any:
        return _call(builder, "llvm.expect.i1", _I1, condition, _I1(0))

    return _emitting(types.boolean(types.boolean), emit)
