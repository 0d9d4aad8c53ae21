"""What every sampler offers."""

from enum import IntEnum


class Method(IntEnum):
    """How a model's evidence was found."""

    NOT_FITTED = 0
    ROUGH = 1  # a few importance draws, for a model far behind the best
    IMPORTANCE = 2
    NESTED = 3
    MULTINEST = 4
    POLYCHORD = 5


class Failure(IntEnum):
    """Why a sampler gave no answer."""

    NONE = 0
    HUNG = 1
    RAISED = 2
    STOPPED = 3
