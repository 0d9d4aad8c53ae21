"""From a list of quasars to a catalogue of absorbers with a known completeness."""
