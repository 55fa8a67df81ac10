"""A script for `perf script`, which python.py times."""

from collections import Counter

switches: Counter[object] = Counter()


def sched__sched_switch(*arguments: object) -> None:
    switches[arguments[2]] += 1


def trace_end() -> None:
    print(sorted(switches.items(), key=str))
