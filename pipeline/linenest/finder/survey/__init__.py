"""Searching many quasars: their list, the path searched and its completeness."""
