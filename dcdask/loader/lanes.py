"""Steps on 16 values at once, for `loops`. Lists are too short for the compiler's own vector loops to pay."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 16
LINE = 64  # bytes
_I32 = ir.IntType(32)


def _step(emit: Callable[..., None]) -> Any:
    """`emit` is given Numba's context, a builder, the arguments' types and their values."""

    def typed(context: Any, *args: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
            emit(context, builder, args, *cgutils.unpack_tuple(builder, values[0]))

        return numba.void(numba.types.StarArgTuple.from_types(args)), build

    typed.__name__ = emit.__name__
    return intrinsic(typed)


def _vector(kind: Any) -> Any:
    return ir.VectorType(kind, LANES)


def _repeated(builder: Any, value: Any) -> Any:
    blank = _vector(value.type)(None)
    return builder.shuffle_vector(builder.insert_element(blank, value, _I32(0)), blank, _vector(_I32)(None))


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [each.type for each in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.p0"), args)


def _first(builder: Any, count: Any) -> Any:
    lanes = _vector(_I32)(list(range(LANES)))
    return builder.icmp_signed("<", lanes, _repeated(builder, builder.trunc(count, _I32)))


def _load(builder: Any, kind: Any, address: Any, mask: Any = None, others: Any = None) -> Any:
    """Memory outside `mask` is not touched."""
    vector = _vector(kind)
    pointer = builder.inttoptr(address, vector.as_pointer())
    if mask is None:
        return builder.load(pointer, align=1)
    name = f"masked.load.v{LANES}{kind.intrinsic_name}"
    return _call(builder, name, vector, pointer, _I32(1), mask, others or vector(None))


def _store(builder: Any, values: Any, address: Any, mask: Any = None) -> Any:
    pointer = builder.inttoptr(address, values.type.as_pointer())
    if mask is None:
        return builder.store(values, pointer, align=1)
    name = f"masked.store.v{LANES}{values.type.element.intrinsic_name}"
    return _call(builder, name, ir.VoidType(), values, pointer, _I32(1), mask)


def _stream(builder: Any, values: Any, address: Any) -> None:
    store = _store(builder, values, address)
    store.align = LINE
    store.set_metadata("nontemporal", builder.module.add_metadata([_I32(1)]))


@_step
def prefetch(context: Any, builder: Any, types: Any, address: Any) -> None:
    _call(builder, "prefetch", ir.VoidType(), builder.inttoptr(address, cgutils.voidptr_t), _I32(0), _I32(3), _I32(1))


@_step
def stream_line(context: Any, builder: Any, types: Any, target: Any, source: Any) -> None:
    """Copy a line past the cache, so that the processor need not first read what it replaces."""
    _stream(builder, _load(builder, _I32, source), target)


@_step
def stream_padded(context: Any, builder: Any, types: Any, target: Any, source: Any, words: Any, padding: Any) -> None:
    """The same for some words of four bytes. The line at `padding` gives the others."""
    _stream(builder, _load(builder, _I32, source, _first(builder, words), _load(builder, _I32, padding)), target)


@_step
def finish_streaming(context: Any, builder: Any, types: Any) -> None:
    builder.fence("seq_cst")


@_step
def normalise(context: Any, builder: Any, types: Any, target: Any, source: Any, count: Any, *more: Any) -> None:
    """Write `clip((x - center) * scale)`, or 0 for a missing value, for `count` values or 16 if that is less.

    Further arguments are a pointer of the target's type; a pointer to the sentinels, which have the source's type, and
    their number; and center, scale, low and high, each a float or the address of one for each lane.
    """
    _, sentinels, sentinel_count, *settings = more
    wanted, stored = (context.get_data_type(each.dtype) for each in types[3:5])
    double, floats = ir.DoubleType(), isinstance(types[4].dtype, numba.types.Float)
    widen = builder.fpext if floats else builder.sitofp if types[4].dtype.signed else builder.uitofp
    differ = builder.fcmp_ordered if floats else builder.icmp_signed
    center, scale, low, high = (
        _repeated(builder, each) if each.type == double else _load(builder, double, each) for each in settings
    )
    low, high = (builder.fptrunc(each, _vector(wanted)) for each in (low, high))

    def emit(mask: Any) -> None:
        x = _load(builder, stored, source, mask)
        y = builder.fptrunc(builder.fmul(builder.fsub(widen(x, _vector(double)), center), scale), _vector(wanted))
        y = builder.select(builder.fcmp_ordered("<", y, low), low, y)
        y = builder.select(builder.fcmp_ordered(">", y, high), high, y)
        if floats:
            y = builder.select(builder.fcmp_ordered("==", builder.fsub(x, x), x.type(None)), y, y.type(None))
        result = cgutils.alloca_once_value(builder, y)
        with cgutils.for_range(builder, sentinel_count) as loop:
            present = differ("!=", x, _repeated(builder, builder.load(builder.gep(sentinels, [loop.index]))))
            builder.store(builder.select(present, builder.load(result), y.type(None)), result)
        _store(builder, builder.load(result), target, mask)

    with builder.if_else(builder.icmp_signed(">=", count, count.type(LANES))) as (whole, rest):
        with whole:  # many processors have no masks
            emit(None)
        with rest:
            emit(_first(builder, count))
