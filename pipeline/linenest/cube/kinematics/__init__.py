"""From components to the galaxy: its rotation, and the class of each component."""
