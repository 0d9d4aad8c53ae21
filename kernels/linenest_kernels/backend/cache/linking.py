"""Compiling a kernel and all that it calls as one program.

Numba optimises each function together with all that it calls, and turns that into machine code.
So the innermost are done again at every level above them. Here they stay as unoptimised parts,
until the entry links each of them once. That changes Numba for good, so it is for a child process.
"""

import gc
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core import codegen, compiler

_Library: Any = codegen.JITCodeLibrary
_Compiler: Any = compiler.Compiler


class _Part(_Library):  # type: ignore[misc]
    """The code of an inner function, which is never run."""

    def _optimize_functions(self, module: Any) -> None:
        pass

    def add_ir_module(self, module: Any) -> None:
        # Nothing writes to a tuple. Told so, LLVM keeps the fields of a reference in registers.
        for function in module.functions:
            for argument in function.args:
                target = getattr(argument.type, "pointee", None)
                if argument.name.startswith("arg.") and isinstance(target, ir.Aggregate):
                    argument.add_attribute("noalias")
                    argument.attributes.dereferenceable = target.get_abi_size(
                        self._codegen.target_data
                    )
        super().add_ir_module(module)

    def finalize(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0


class _Program(_Library):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        pass

    def finalize(self) -> None:
        module, linked, waiting = self._final_module, set(), list(self._linking_libraries)
        entries = {function.name for function in self.get_defined_functions()}
        while waiting:
            if (library := waiting.pop()) not in linked:
                linked.add(library)
                is_part = isinstance(library, _Part)
                waiting += library._linking_libraries if is_part else []
                code = library._final_module if is_part else library._get_module_for_linking()
                module.link_in(code, preserve=True)
        for function in self.get_defined_functions():
            if function.name not in entries:
                function.linkage = llvm.Linkage.internal
        passes, builder = self._codegen._module_pass_manager()
        passes.run(module, builder)
        module.verify()
        self._finalize_final_module()


def compile_as_one(dispatcher: Any, signature: tuple[Any, ...]) -> None:
    """Compile a dispatcher into its cache."""
    dispatcher.targetctx.refresh()  # Numba's own runtime is compiled in the usual way
    generator = dispatcher.targetctx.codegen()

    class Entry(_Compiler):  # type: ignore[misc]
        def __init__(self, *arguments: Any) -> None:
            super().__init__(*arguments)
            self.state.library = _Program(generator, dispatcher.__name__)
            self.state.library.enable_object_caching()

    generator._library_class, generator.set_env = _Part, lambda *_: None
    dispatcher._compiler.pipeline_class = Entry
    gc.disable()  # it would search Numba's many objects over and over, and free next to none
    dispatcher.compile(signature)
