"""The tilted-ring fit of a velocity field."""
