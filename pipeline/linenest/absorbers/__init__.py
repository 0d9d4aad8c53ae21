"""Voigt-profile fits of quasar absorbers: one system, or a catalogue."""
