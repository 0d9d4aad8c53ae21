"""How far two results for one cube lie apart, and how often their errors cover a truth."""

import h5py
import numpy as np


def read(path, *names):
    with h5py.File(path) as file:
        return [file[name][()] for name in names]


def differences(first, second):
    """Return the share of other N; then, for equal N, the 90th percentiles of the shifts of
    values, in errors, and of the errors' ln ratio."""
    names = "maps/n_gauss", "components/velocity", "components/velocity_err"
    (n, value, error), (other_n, other_value, other_error) = (
        read(first, *names),
        read(second, *names),
    )
    same = (n == other_n) & np.isfinite(error)
    shifts, ratios = abs(value - other_value) / error, abs(np.log(error / other_error))
    return np.array([np.mean(n != other_n), *np.percentile([shifts[same], ratios[same]], 90, 1)])


def agrees(with_card, with_seed):
    """Say whether a card differs from a CPU by no more than another seed does, within chance."""
    return bool(np.all(with_card <= 1.25 * with_seed + [0.005, 0.01, 0.005]))


def coverage(path, truth):
    """Return the share of single lines whose truth is within one error, for each quantity."""
    shares = []
    for name, true in truth.items():
        n, value, error = read(path, "maps/n_gauss", f"components/{name}", f"components/{name}_err")
        shares.append(np.mean((abs(value[0] - true) < error[0])[n == 1]))
    return np.array(shares)
