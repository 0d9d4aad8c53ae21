"""Testing the decomposition on a cube's own noise.

Python binds `linenest.calibrate` to this package once it is imported, in place of the function
of that name. So calling the package calls the function.
"""

import sys
from types import ModuleType
from typing import Any


class _CallablePackage(ModuleType):
    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        from linenest.calibrate.fit import calibrate

        return calibrate(*arguments, **keywords)


sys.modules[__name__].__class__ = _CallablePackage
