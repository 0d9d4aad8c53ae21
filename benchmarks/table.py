"""One line of a benchmark's report."""


def report(what: str, measured: str, target: str, met: bool) -> bool:
    print(f"{what:44} {measured:34} {target:14} {'met' if met else 'MISSED'}", flush=True)
    return met
