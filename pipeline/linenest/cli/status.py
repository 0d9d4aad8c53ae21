"""`linenest status`."""

from pathlib import Path


def status(output: Path, /) -> None:
    """Show what is done, what failed and the time left. The run is not disturbed.

    Parameters
    ----------
    output
        The file that was given to -o, whether or not it exists yet.
    """
    from linenest.api.status import status as read_status

    print(read_status(output).summary())
