"""numba's compiler, less the work that a kernel does not need. Users wait for it on a new machine.

The machine code of a kernel's loops is optimised as usual.
"""

from __future__ import annotations

import gc
from typing import Any

from numba.core import codegen, compiler


class _KernelLibrary(codegen.JITCodeLibrary):
    def add_ir_module(self, module: Any) -> None:
        if module.name == "wrapper":  # it unpacks Python's arguments, and is longer than most loops
            for function in module.functions:
                if function.name.startswith("_ZN7cpython"):
                    function.attributes.add("noinline")
                    function.attributes.add("optnone")
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        """Without these passes, a loop over views of arrays may not be vectorised."""
        module.data_layout = self.codegen._data_layout
        if module.name != "wrapper":
            super()._optimize_functions(module)


class _HelperLibrary(_KernelLibrary):
    """Only ever linked into kernels, which optimise it."""

    def _optimize_final_module(self) -> None:
        pass


class KernelCompiler(compiler.Compiler):
    def compile_extra(self, function: Any) -> Any:
        state = self.state
        kind = _HelperLibrary if state.flags.no_cpython_wrapper else _KernelLibrary
        state.library = kind(state.targetctx.codegen(), function.__qualname__)
        state.library.enable_object_caching()
        collecting = gc.isenabled()
        gc.disable()  # the compiler's many objects would set off collections of the whole heap
        try:
            return super().compile_extra(function)
        finally:
            if collecting:
                gc.enable()
