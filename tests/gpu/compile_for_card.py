"""Compile the kernels of `--device cuda` for an H100, with no card, and print their sizes as JSON.

They go the way of a real launch, types and options and cache included, up to loading the cubin.
An argument names the `--line` to compile for.
"""

import json
import re
import struct
import sys
from types import SimpleNamespace

from numba.cuda import dispatcher
from numba.cuda.cudadrv import devices

from linenest.cube.options import ProfileOptions
from linenest.cube.spectrum.decompose import warm_up
from linenest.samplers.card import Card
from linenest_kernels.backend.gpu import launch

H100 = SimpleNamespace(compute_capability=(9, 0))
REGISTERS, STACK_BYTES = 0x2F, 0x12  # attributes in a cubin's section .nv.info
NV_INFO = 0x70000000  # that section's type


def attribute(cubin, code):
    """Return the highest value that any function in the cubin has for an attribute."""
    (table,), (n_sections,) = (
        struct.unpack_from("<Q", cubin, 40),
        struct.unpack_from("<H", cubin, 60),
    )
    sections = [struct.unpack_from("<4xI16xQQ", cubin, table + 64 * i) for i in range(n_sections)]
    info = next(cubin[start : start + size] for kind, start, size in sections if kind == NV_INFO)
    found = re.findall(re.escape(bytes([4, code, 8, 0])) + b".{4}(.{4})", info, re.DOTALL)
    return max(int.from_bytes(value, "little") for value in found)


def describe(plan, kernel):
    (compiled,) = kernel.overloads.values()
    ptx, cubin = compiled.library.get_asm_str(), bytes(compiled.library.get_cubin().code)
    parameters = ptx[ptx.index(".entry") :].partition(")")[0]
    return {
        "target": re.search(r"\.target (\w+)", ptx)[1],
        "registers": attribute(cubin, REGISTERS),
        "stack_bytes": attribute(cubin, STACK_BYTES),
        "parameter_bytes": 8 * parameters.count(".param"),
        "workspace_bytes": 8 * plan.team_words,
        "barriers": ptx.count("bar.warp.sync"),
        "external_calls": ptx.count(".extern"),
    }


if __name__ == "__main__":
    dispatcher.get_current_device = lambda: H100
    devices.get_context = lambda: SimpleNamespace(device=H100)
    dispatcher._Kernel.bind = lambda kernel: kernel.library.get_cubin()
    line = {"line": sys.argv[1]} if sys.argv[1:] else {}
    warm_up(ProfileOptions(max_components=3, **line), lambda: None, 80, Card.__new__(Card))
    plans = launch._PLANS
    sizes = {plans[key].entry.__name__: describe(plans[key], launch._KERNELS[key]) for key in plans}
    print(json.dumps(sizes, indent=2))
