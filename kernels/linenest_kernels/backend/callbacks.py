"""Kernels as C functions, for libraries that call back with a pointer to their context."""

import ctypes
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numba
from numba import types
from numba.extending import intrinsic


def _store_at(typing_context: Any, value: Any, address: Any) -> Any:
    """Copy a tuple of arrays and scalars to memory, from where a C function can read it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = builder.inttoptr(arguments[1], context.get_value_type(types.CPointer(value)))
        context.pack_value(builder, value, arguments[0], pointer)
        return context.get_dummy_value()

    return types.void(value, address), generate


store_at: Any = intrinsic(_store_at)


def room_for(value: Any, dispatcher: Any) -> ctypes.Array[ctypes.c_char]:
    """Return memory in which the dispatcher's kernel can `store_at` a value like this."""
    target = dispatcher.targetctx
    n_bytes = target.get_abi_sizeof(target.get_data_type(numba.typeof(value)))
    return ctypes.create_string_buffer(n_bytes)


def pointers_to(*values: Any) -> list[SimpleNamespace]:
    """Return what Numba takes for pointers to values like these, to compile a kernel for."""
    return [SimpleNamespace(_numba_type_=types.CPointer(numba.typeof(value))) for value in values]


def as_c_function(dispatcher: Any, pointers: Sequence[SimpleNamespace]) -> Any:
    """Return the C entry of a kernel compiled for `pointers`, with `no_cfunc_wrapper=False`."""
    compiled = dispatcher.overloads[tuple(map(numba.typeof, pointers))]
    address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_cfunc_wrapper_name)
    return ctypes.PYFUNCTYPE(None)(address)
