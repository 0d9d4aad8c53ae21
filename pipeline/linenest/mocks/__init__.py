"""Mock absorber profiles by non-negative matrix factorisation (Longobardi et al. 2023)."""
