"""Testing the decomposition on a cube's own noise."""

from linenest.callable_package import make_callable

make_callable(__name__, ".fit")
