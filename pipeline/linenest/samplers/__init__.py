"""The samplers, behind one protocol."""

import importlib.util
from typing import TYPE_CHECKING

from linenest.errors import InputError
from linenest.options.fitting import FitOptions
from linenest.samplers.protocol import Sampler

if TYPE_CHECKING:
    from linenest.samplers.devices import Device

_LEAST_COMPUTE_CAPABILITY = (7, 0)  # older cards cannot make the threads of a warp wait in a loop


def make_sampler(options: FitOptions) -> Sampler:
    if options.sampler == "native":
        from linenest.samplers.native import NativeSampler

        return NativeSampler(options)

    from linenest.samplers.external import ExternalSampler

    return ExternalSampler(options)


def require_device(name: str) -> None:
    """Refuse `cuda` where there is no card to be had. Nothing falls back to the CPU."""
    if name == "cpu":
        return
    if importlib.util.find_spec("numba_cuda") is None:
        raise InputError(
            "--device cuda needs numba-cuda. Install linenest with its `cuda` extra "
            "(pip install '.[cuda]' in its folder), or leave the option out to use the CPU."
        )

    from numba import cuda

    if not cuda.is_available() or not len(cuda.gpus):
        cause = " ".join(str(cuda.cuda_error() or "no card, or no CUDA compiler").split()[:25])
        raise InputError(
            f"--device cuda found no usable NVIDIA GPU ({cause}). Run where `nvidia-smi` shows a "
            "card (under SLURM, ask for one with --gpus-per-node) and CUDA_VISIBLE_DEVICES does "
            "not hide it, or leave the option out to use the CPU."
        )
    for number, card in enumerate(cuda.gpus):
        if (capability := tuple(card.compute_capability)) < _LEAST_COMPUTE_CAPABILITY:
            raise InputError(
                f"--device cuda needs compute capability 7.0 or more, and GPU {number} has "
                f"{capability[0]}.{capability[1]}. Hide it with CUDA_VISIBLE_DEVICES if there is "
                "a newer card, or leave the option out to use the CPU."
            )


def open_device(name: str, rank_in_node: int | None = None) -> "Device":
    """Return where this thread's kernels run."""
    if name == "cpu":
        from linenest.samplers.devices import CPU

        return CPU
    require_device(name)

    from linenest.samplers.card import thread_card

    return thread_card(rank_in_node)
