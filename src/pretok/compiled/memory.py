"""How kernels see memory: two small Numba types.

NumPy arrays would do, but for two costs. Each signed index is tested for being negative, and
unsigned items turn arithmetic into floating point. A buffer's items are all read as int64.
Under NUMBA_BOUNDSCHECK=1, an access out of bounds ends the process.
"""

# Numba's extension API has no types.
# mypy: disable-error-code="misc, untyped-decorator"

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    lower_builtin,
    lower_getattr_generic,
    models,
    register_model,
    type_callable,
)

BYTE, LONG = ir.IntType(8), ir.IntType(64)
Array = list[int]  # a buffer, which kernels index like a list of integers


class BufferType(types.Type):
    """The address and the number of some integers. In a C call these are two arguments."""

    def __init__(self, itemsize: int) -> None:
        self.itemsize = itemsize
        super().__init__(f"buffer{itemsize}")


class StateType(types.Type):
    """The address of a record of a NumPy dtype. Its arrays are buffers, and its scalars are read as int64."""

    def __init__(self, name: str, dtype: Any) -> None:
        self.fields = dtype.fields
        super().__init__(name)


register_model(StateType)(models.OpaqueModel)
register_model(BufferType)(
    lambda manager, kind: models.StructModel(manager, kind, [("data", types.voidptr), ("size", types.int64)])
)


class Buffer:
    """A buffer while code is being generated."""

    def __init__(self, context: Any, builder: Any, kind: BufferType, value: Any) -> None:
        self.context, self.builder, self.itemsize = context, builder, kind.itemsize
        self.data, self.size = builder.extract_value(value, 0), builder.extract_value(value, 1)
        self.item = ir.IntType(8 * kind.itemsize)

    def at(self, index: Any, kind: Any, items: Any = None) -> Any:
        """A pointer to a value of this kind, or to so many items, that starts at an index."""
        builder = self.builder
        if self.context.enable_boundscheck:
            items = items or LONG(max(1, self.context.get_abi_sizeof(kind) // self.itemsize))
            beyond = (builder.icmp_unsigned(">", edge, self.size) for edge in (index, builder.add(index, items)))
            with builder.if_then(builder.or_(*beyond), likely=False):
                trap = cgutils.get_or_insert_function(
                    builder.module, ir.FunctionType(ir.VoidType(), []), "llvm.trap"
                )
                builder.call(trap, [])
        start = builder.gep(builder.bitcast(self.data, self.item.as_pointer()), [index], inbounds=True)
        return builder.bitcast(start, kind.as_pointer())

    def load(self, index: Any, kind: Any) -> Any:
        return self.builder.load(self.at(index, kind), align=1)


@type_callable(operator.getitem)
def _type_read(_: Any) -> Any:
    return lambda buffer, index: types.int64 if isinstance(buffer, BufferType) else None


@lower_builtin(operator.getitem, BufferType, types.Integer)
def _read(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    buffer = Buffer(context, builder, signature.args[0], arguments[0])
    return builder.zext(buffer.load(arguments[1], buffer.item), LONG)


@type_callable(operator.setitem)
def _type_write(_: Any) -> Any:
    return lambda buffer, index, value: types.none if isinstance(buffer, BufferType) else None


@lower_builtin(operator.setitem, BufferType, types.Integer, types.Integer)
def _write(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    buffer = Buffer(context, builder, signature.args[0], arguments[0])
    builder.store(builder.trunc(arguments[2], buffer.item), buffer.at(arguments[1], buffer.item), align=1)


@infer_getattr
class _TypeAttributes(AttributeTemplate):
    key = StateType

    def generic_resolve(self, state: StateType, name: str) -> Any:
        field, _ = state.fields[name]
        return BufferType(field.base.itemsize) if field.shape else types.int64


@lower_getattr_generic(StateType)
def _field(context: Any, builder: Any, kind: StateType, state: Any, name: str) -> Any:
    field, offset = kind.fields[name]
    data = builder.gep(state, [LONG(offset)], inbounds=True)
    if field.shape:
        return cgutils.pack_struct(builder, [data, LONG(field.shape[0])])
    return builder.load(builder.bitcast(data, LONG.as_pointer()))
