"""`linenest run`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from linenest.cli.flags import DEFAULT_SHARDING, OUTPUT_NAMES, Sharding
from linenest.cli.workflow import conclude


def run(
    job: Path,
    /,
    *,
    output: Annotated[Path | None, Parameter(name=OUTPUT_NAMES)] = None,
    settings: Annotated[list[str] | None, Parameter(name="--set", json_list=False)] = None,
    sampler: str | None = None,
    method: str | None = None,
    seed: int | None = None,
    print_job: bool = False,
    running: Sharding = DEFAULT_SHARDING,
) -> None:
    """Run a job file, or one of MC-ALF or baygaud-PI.

    Parameters
    ----------
    job
        A TOML job file, an MC-ALF .cfg, a baygaud-PI .yaml, or a result to make again.
    output
        The file to write, in place of the job's.
    settings
        Change a key, as in --set seed=1; with no value it takes its default. May be repeated.
    sampler
        Short for --set sampler=NAME.
    method
        Short for --set method=NAME.
    seed
        Short for --set seed=N.
    print_job
        Run nothing, and print the job as TOML with all its options.
    """
    from linenest.api import run as api
    from linenest.api.toml_job import parse_settings

    flags = {name: value for name, value in asdict(running).items() if value}
    named = {"output": output, "sampler": sampler, "method": method, "seed": seed}
    flags |= {name: value for name, value in named.items() if value is not None}
    given = parse_settings(settings or ()) | flags
    if print_job:
        print(api.print_job(job, given), end="")
    else:
        conclude(api.run_job_file(job, given))
