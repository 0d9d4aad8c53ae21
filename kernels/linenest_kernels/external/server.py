"""The long-lived process that loads one library and the likelihoods, and starts each run."""

import sys
from importlib import import_module
from multiprocessing.connection import Connection

from linenest_kernels.external.callback import compile_for
from linenest_kernels.external.messages import Missing, Run, Status, send
from linenest_kernels.external.watch import watched_run

# The libraries import these if they can: the first would start MPI, and the others are slow.
_UNWANTED = ("mpi4py", "matplotlib", "getdist", "anesthetic")


def serve(link: Connection) -> None:
    """Answer the pipeline until it hangs up, which the system does however the pipeline ends."""
    sys.modules.update(dict.fromkeys(_UNWANTED))  # type: ignore[arg-type]
    library, batch = link.recv(), link.recv()
    try:
        sample = import_module(f"{__package__}.{library}").sample
    except (ImportError, OSError, SystemExit) as error:
        # pymultinest exits while it handles the loader's error.
        cause = error.__context__ if isinstance(error, SystemExit) else None
        send(link, Missing(str(cause or error)))
        return
    while True:
        compile_for(batch, lambda: send(link, Status.COMPILING))
        send(link, Status.READY)
        while isinstance(order := link.recv(), Run):
            send(link, watched_run(sample, batch, order, link))
        batch = order
