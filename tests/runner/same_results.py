"""Comparing result files bit for bit."""

import h5py
import numpy as np


def contents(path):
    """Return every dataset and attribute of an HDF5 file in a form that `==` compares."""
    found = {}

    def take(name, item):
        values = {f"{name}@{key}": value for key, value in item.attrs.items()}
        if isinstance(item, h5py.Dataset):
            values[name] = item[()]
        for key, value in values.items():
            array = np.asarray(value)
            raw = array.tolist() if array.dtype.hasobject else array.tobytes()
            found[key] = (str(array.dtype), array.shape, raw)

    with h5py.File(path) as file:
        take("", file)
        file.visititems(take)
    return found


def differences(one, other):
    """Name the datasets and attributes in which two files differ."""
    one, other = contents(one), contents(other)
    return sorted(key for key in one | other if one.get(key) != other.get(key))
