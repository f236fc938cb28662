"""Numba intrinsics, written in portable LLVM IR."""

import ctypes
import sys
from collections.abc import Callable

from llvmlite import binding, ir
from llvmlite.ir import IRBuilder
from numba import extending, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.types import Type
from numba.core.typing import Context, Signature

_BYTE, _INT32, _INT64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_PAIR = ir.VectorType(_INT64, 2)

Values = tuple[ir.Value, ...]
Definition = tuple[Signature, Callable[..., ir.Value | None]]

# Numba supplies the first parameter, the typing context; callers omit it.
intrinsic: Callable[[Callable[..., Definition]], Callable[..., int]] = extending.intrinsic

if sys.platform == "win32":
    _address = ctypes.cast(ctypes.windll.kernel32.SwitchToThread, ctypes.c_void_p).value
    binding.add_symbol("sched_yield", _address)
sched_yield = types.ExternalFunction("sched_yield", types.int32())


def _get_address(
    context: BaseContext, builder: IRBuilder, array: Type, values: Values, item: ir.Type
) -> ir.Value:
    """Return the address of element `values[1]` of array `values[0]`, viewed as `item`."""
    data = context.make_array(array)(context, builder, values[0]).data
    return builder.gep(builder.bitcast(data, item.as_pointer()), [values[1]])


@intrinsic
def add_pair(_: Context, histogram: Type, slot: Type, first: Type, second: Type) -> Definition:
    """Perform `histogram[slot] += first, second` as one vector addition."""

    def emit_ir(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> None:
        address = _get_address(context, builder, histogram, values, _PAIR)
        pair = ir.Constant(_PAIR, None)
        for lane in range(2):
            pair = builder.insert_element(pair, values[2 + lane], _INT32(lane))
        builder.store(builder.add(builder.load(address, align=8), pair), address, align=8)

    return types.void(histogram, types.int64, types.int64, types.int64), emit_ir


@intrinsic
def prefetch_line(_: Context, array: Type, byte: Type) -> Definition:
    """Prefetch the cache line at offset `byte` of `array`."""

    def emit_ir(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> None:
        address = _get_address(context, builder, array, values, _BYTE)
        prototype = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0")
        read, high_locality, data = _INT32(0), _INT32(3), _INT32(1)
        builder.call(function, [address, read, high_locality, data])

    return types.void(array, types.int64), emit_ir


@intrinsic
def find_lowest_bit(_: Context, word: Type) -> Definition:
    """Return the index of the lowest set bit."""

    def emit_ir(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> ir.Value:
        return builder.cttz(values[0], cgutils.true_bit)

    return types.int64(types.int64), emit_ir


@intrinsic
def increment_atomic(_: Context, counters: Type, index: Type) -> Definition:
    """Atomically increment `counters[index]` and return its previous value."""

    def emit_ir(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> ir.Value:
        address = _get_address(context, builder, counters, values, _INT64)
        return builder.atomic_rmw("add", address, _INT64(1), "acq_rel")

    return types.int64(counters, types.int64), emit_ir


@intrinsic
def load_atomic(_: Context, counters: Type, index: Type) -> Definition:
    def emit_ir(context: BaseContext, builder: IRBuilder, _: Signature, values: Values) -> ir.Value:
        address = _get_address(context, builder, counters, values, _INT64)
        return builder.load_atomic(address, "acquire", 8, typ=_INT64)

    return types.int64(counters, types.int64), emit_ir
