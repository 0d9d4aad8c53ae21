"""The processes that do tasks: local ones, or MPI ranks."""
