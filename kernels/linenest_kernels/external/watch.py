"""One run in a fork of the server, watched from outside.

Both libraries keep global state, and can hang or end the process. A fork for each run costs
milliseconds, and no run can affect the next.
"""

import math
import mmap
import multiprocessing
import os
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from linenest_kernels.backend.jit import Ints
from linenest_kernels.external.callback import (
    LN_ZERO,
    N_ADVANCES,
    N_CALLS,
    N_FIRST_DRAWS,
    TALLY_SIZE,
    Likelihood,
    new_problem,
)
from linenest_kernels.external.messages import Chain, Fault, Result, Run, send

Sample = Callable[[Likelihood, Run], Chain]

_POLL_S = 0.1
_MAX_CALLS_WITHOUT_FINITE = 100_000
_STACK_BYTES = 1 << 29  # PolyChord copies all its dead points to the stack
_LOG_TAIL_CHARACTERS = 500


def watched_run(sample: Sample, batch: Any, run: Run, pipeline: Connection) -> Result | Fault:
    """Do one run. If the pipeline hangs up meanwhile, end it and raise `EOFError`."""
    tally = np.frombuffer(mmap.mmap(-1, 8 * TALLY_SIZE), np.int64)  # shared with the fork
    likelihood = Likelihood(new_problem(batch, run.row, run.n_components, run.live_points, tally))
    reader, writer = multiprocessing.Pipe(duplex=False)
    with reader, tempfile.TemporaryDirectory(prefix="linenest-") as folder:
        log = Path(folder, "log")
        log.touch()

        def work() -> None:
            pipeline.close()
            _divert_output(log)
            sys.unraisablehook = lambda raised: _report_raised(writer, raised.exc_value)
            threading.excepthook = lambda raised: _report_raised(writer, raised.exc_value)
            threading.stack_size(_STACK_BYTES)
            thread = threading.Thread(target=lambda: send(writer, _solve(sample, likelihood, run)))
            thread.start()
            thread.join()

        process = multiprocessing.get_context("fork").Process(target=work)
        with writer:
            process.start()
        try:
            answer = _await_answer(reader, pipeline, tally, run.patience_s)
        finally:
            process.kill()
            process.join()
        last_words = log.read_text(errors="replace")[-_LOG_TAIL_CHARACTERS:]
        return answer or Fault("STOPPED", f"The process ended without an answer.\n{last_words}")


def _divert_output(log: Path) -> None:
    os.chdir(log.parent)
    with log.open("wb") as stream:
        os.dup2(stream.fileno(), 1)
        os.dup2(stream.fileno(), 2)


def _report_raised(writer: Connection, error: BaseException | None) -> NoReturn:
    """End the run: Fortran would carry on past an exception in a callback."""
    send(writer, Fault("RAISED", "".join(traceback.format_exception(error))))
    os._exit(1)


def _await_answer(
    reader: Connection, pipeline: Connection, tally: Ints, patience_s: float
) -> Result | Fault | None:
    # Polls are counted, not timed, so that a suspended job is not taken for a hang.
    n_advances = n_idle_polls = 0
    while not (readable := wait([reader, pipeline], _POLL_S)):
        n_idle_polls = n_idle_polls + 1 if tally[N_ADVANCES] == n_advances else 0
        n_advances = tally[N_ADVANCES]
        if n_advances == 0 and tally[N_CALLS] > _MAX_CALLS_WITHOUT_FINITE:
            return Fault("HUNG", f"No finite likelihood in {tally[N_CALLS]} draws.")
        if n_idle_polls * _POLL_S >= patience_s:
            return Fault("HUNG", f"No better point in {patience_s:g} s.")
    if pipeline in readable:
        raise EOFError
    try:
        answer: Result | Fault = reader.recv()
    except EOFError:
        return None
    return answer


def _solve(sample: Sample, likelihood: Likelihood, run: Run) -> Result | Fault:
    problem = likelihood.problem
    if likelihood.size:
        chain = _allow_for_zeros(sample(likelihood, run), run.live_points, problem.tally)
    else:
        chain = Chain(likelihood.for_python()(np.zeros(0)), 0.0, np.zeros((1, 0)), np.ones(1))
    total = chain.weights.sum()
    if not (chain.ln_evidence > LN_ZERO and np.isfinite(chain.ln_evidence) and total > 0):
        return Fault("STOPPED", f"The run ended with ln Z = {chain.ln_evidence}.")
    weights, rng = chain.weights / total, np.random.default_rng(run.seed)
    # Systematic resampling, shuffled because the points come in order of likelihood.
    levels = (rng.permutation(run.n_samples) + rng.random()) / run.n_samples
    points = chain.points[np.searchsorted(np.cumsum(weights)[:-1], levels)]
    return Result(
        best=problem.best,
        ln_likelihood=float(problem.best_ln_likelihood[0]),
        ln_evidence=chain.ln_evidence,
        ln_evidence_err=chain.ln_evidence_err,
        ess=1.0 / float(weights @ weights),
        n_calls=int(problem.tally[N_CALLS]),
        samples=(problem.lower + problem.width * points).T.astype(np.float32),
    )


def _allow_for_zeros(chain: Chain, live_points: int, tally: Ints) -> Chain:
    """Count the prior where L = 0, which both libraries drop as they draw the first live points."""
    share = live_points / int(tally[N_FIRST_DRAWS])
    return chain._replace(
        ln_evidence=chain.ln_evidence + math.log(share),
        ln_evidence_err=math.sqrt(chain.ln_evidence_err**2 + (1.0 - share) / live_points),
    )
