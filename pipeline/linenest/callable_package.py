"""For a sub-package that has the name of one of linenest's functions.

Python binds `linenest.NAME` to the package once it is imported, in place of the function of that
name. So calling the package must call the function.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any


def make_callable(package: str, module: str) -> None:
    """Let a package stand for the function of its own name in one of its modules."""

    class CallablePackage(ModuleType):
        def __call__(self, *arguments: Any, **keywords: Any) -> Any:
            function = getattr(import_module(module, package), package.rpartition(".")[2])
            return function(*arguments, **keywords)

    sys.modules[package].__class__ = CallablePackage
