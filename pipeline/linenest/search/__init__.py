"""From a list of quasars to a catalogue of absorbers with a known completeness."""

from linenest.callable_package import make_callable

make_callable(__name__, ".run")
