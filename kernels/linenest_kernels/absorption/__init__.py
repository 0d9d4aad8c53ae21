"""The loops around an absorber's fit: its continuum before, and its measures after."""
