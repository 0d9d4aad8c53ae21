"""The native sampler on problems with exact answers, and its simulation-based calibration.

    python benchmarks/exact_evidence.py

The exit status is 1 if a target is missed.
"""

import sys
from pathlib import Path

import numpy as np
from table import report

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "kernels"))

import line_twin
import rank_calibration
from exact_problems import PROBLEMS

from linenest.cube.options import ProfileOptions
from linenest.cube.spectrum.decompose import settings_for
from linenest.samplers import make_sampler

N_RUNS, N_TRUTHS = 200, 2000


def judge(name: str, ln_z: np.ndarray, error: np.ndarray, exact: float) -> bool:
    bias, scatter, quoted = np.mean(ln_z) - exact, np.std(ln_z), np.sqrt(np.mean(error**2))
    measured = f"{bias:+.3f}; {scatter:.3f} over {quoted:.3f}"
    met = abs(bias) < 0.2 and 1 / 1.5 < scatter / quoted < 1.5
    return report(name, measured, "0.2; 1.5x", met)


def main() -> bool:
    print("Bias of ln Z; its scatter over its quoted error")
    met = []
    for name, problem in PROBLEMS.items():
        fits = problem.fit(N_RUNS)
        met.append(judge(name, fits.ln_evidence, fits.ln_evidence_err, problem.ln_evidence))

    one, exact = line_twin.one_line_by_quadrature()
    options = ProfileOptions(max_components=1, method="paper")
    batch = line_twin.batch_of(np.repeat(one.flux.astype(float), N_RUNS, axis=0), method="paper")
    fits = make_sampler(options).fit(batch, np.arange(N_RUNS), settings_for(options), 1)
    met.append(judge("one line", fits.ln_evidence[:, 1], fits.ln_evidence_err[:, 1], exact))

    p_values = {m: rank_calibration.p_values(m, N_TRUTHS) for m in (1, 2, 3)}
    n_tests = sum(map(len, p_values.values()))
    for m, values in p_values.items():
        least = min(values.min() * n_tests, 1.0)
        measured = f"least p {values.min():.4f}, x{n_tests} = {least:.2f}"
        met.append(report(f"uniform ranks, {m} components", measured, "p > 0.01", least > 0.01))
    return all(met)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
