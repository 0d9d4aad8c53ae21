"""Lets `python -m linenest` stand for the `linenest` command."""

from linenest.cli import main

if __name__ == "__main__":
    main()
