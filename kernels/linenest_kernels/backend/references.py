"""Named tuples that are passed by their address.

Numba passes every number of a tuple apart, which for a workspace is some 400 arguments to each
call. A reference gives its fields by name only. It must not outlive the kernel that made it.
"""

from typing import Any, TypeVar

from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_getattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import models, register_model

from linenest_kernels.backend.primitives import primitive

Fields = TypeVar("Fields")


def by_reference(fields: Fields) -> Fields:
    """Return a named tuple in the form that is quickest to compile and to pass on."""
    return fields


class Reference(types.Type):
    def __init__(self, target: Any) -> None:
        self.target, self.instance_class = target, target.instance_class
        super().__init__(f"&{target.instance_class.__name__}")

    @property
    def key(self) -> Any:
        return self.target

    @property
    def mangling_args(self) -> Any:
        return f"{self.instance_class.__name__}{self._code}", ()  # type: ignore[attr-defined]


@register_model(Reference)
class _ReferenceModel(models.PrimitiveModel):
    def __init__(self, manager: Any, reference: Reference) -> None:
        pointer = manager.lookup(reference.target).get_value_type().as_pointer()
        super().__init__(manager, reference, pointer)  # type: ignore[no-untyped-call]


def _referring_to(kind: Any) -> Any:
    is_named = isinstance(kind, types.BaseNamedTuple)
    is_large = is_named and types.Array in map(type, kind)
    return Reference(kind) if is_large else kind


@infer_getattr
class _FieldTyping(AttributeTemplate):
    key = Reference

    def generic_resolve(self, reference: Reference, name: str) -> Any:  # type: ignore[override]
        kinds = dict(zip(reference.target.fields, reference.target.types, strict=True))
        return _referring_to(kinds.get(name))


@lower_getattr_generic(Reference)  # type: ignore[untyped-decorator]
def _field(context: Any, builder: Any, reference: Reference, address: Any, name: str) -> Any:
    index = reference.target.fields.index(name)
    field, kind = cgutils.gep_inbounds(builder, address, 0, index), reference.target.types[index]
    return builder.load(field) if _referring_to(kind) is kind else field


def _refer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    is_kept = signature.return_type == signature.args[0]
    return arguments[0] if is_kept else cgutils.alloca_once_value(builder, arguments[0])


# A card has its workspace's shapes compiled in, which it would lose sight of in memory.
primitive(by_reference, lambda team, x: x if team.n_threads > 1 else _referring_to(x), _refer)
