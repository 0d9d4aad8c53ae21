"""Option types that the workflows share."""
