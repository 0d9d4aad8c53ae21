"""What the pipeline and the sampling server say to each other.

The pipeline names the library, sends a batch and waits for `Status.READY`. Then it sends any
number of `Run`, each answered by a `Result` or a `Fault`.
"""

import pickle
from enum import Enum, auto
from multiprocessing.connection import Connection
from typing import Literal, NamedTuple

from linenest_kernels.backend.jit import Doubles, Singles


class Status(Enum):
    COMPILING = auto()
    READY = auto()


class Missing(NamedTuple):
    """The library cannot be loaded."""

    reason: str


class Run(NamedTuple):
    """One nested sampling run: one model of the batch, with one number of components."""

    row: int
    n_components: int
    seed: int  # of 31 bits
    n_samples: int
    live_points: int
    repeats: int  # PolyChord's
    efficiency: float  # MultiNest's
    tolerance: float
    patience_s: float  # for which the run may make no progress


class Chain(NamedTuple):
    """A library's answer."""

    ln_evidence: float
    ln_evidence_err: float
    points: Doubles  # (n, parameters), in the unit cube
    weights: Doubles


class Result(NamedTuple):
    best: Doubles
    ln_likelihood: float
    ln_evidence: float
    ln_evidence_err: float
    ess: float
    n_calls: int
    samples: Singles  # (parameters, samples), of equal weight


class Fault(NamedTuple):
    cause: Literal["HUNG", "RAISED", "STOPPED"]
    detail: str


def send(link: Connection, message: object) -> None:
    # PolyChord may need NumPy 1, which cannot read NumPy 2's arrays in protocol 5.
    link.send_bytes(pickle.dumps(message, protocol=4))
