"""Naming the failed rows of a table, for `linenest status`."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import NDArray


def describe_failed_rows(rows: "NDArray[Any]", key: str) -> list[str]:
    """Return a line for each `key` that has a row whose `status` is `failed`."""
    failed = rows[rows["status"] == b"failed"]
    lines = {row[key]: row["id"] + b": " + row["message"] for row in failed}
    return [line.decode(errors="replace") for line in lines.values()]
