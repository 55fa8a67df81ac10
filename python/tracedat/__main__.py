"""`python -m tracedat script`, which runs or writes a script for `perf script`."""

import argparse
import os
import select
import sys
import warnings
from pathlib import Path
from typing import Any

from . import DamageWarning, Error, Trace, open
from .perf.generate import starting_script
from .perf.run import run_script


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(prog="python -m tracedat", allow_abbrev=False)
    script = parser.add_subparsers(required=True, dest="command").add_parser(
        "script",
        help="run a script that was written for `perf script`",
        usage="%(prog)s [options] SCRIPT.py FILE [the script's arguments]\n"
        "       %(prog)s --generate [SCRIPT.py] FILE",
        epilog="What follows `--` always goes to the script.",
        allow_abbrev=False,
    )
    script.add_argument("paths", nargs="+", help=argparse.SUPPRESS)
    script.add_argument("--generate", action="store_true", help="write a script for FILE's events")
    script.add_argument("--kallsyms", metavar="FILE", help="take kernel symbols from FILE")
    script.add_argument("--symfs", metavar="DIR", help="take user symbols from programs under DIR")

    words = sys.argv[1:]
    end = words.index("--") if "--" in words else len(words)
    arguments, unknown = parser.parse_known_args(words[:end])
    rest = arguments.paths[2:] + unknown + words[end + 1 :]
    if arguments.generate and rest or not arguments.generate and len(arguments.paths) < 2:
        script.error("name a script and a trace")
    return arguments, rest


def generate(trace: Trace, script: str | None) -> None:
    text = starting_script(trace)
    if script is None:
        print(text, end="")
        return
    with Path(script).open("x", encoding="utf-8") as file:
        file.write(text)


def has_lost_reader() -> bool:
    """Whether standard output is a pipe that nothing reads any more."""
    poll = select.poll()
    poll.register(sys.stdout, 0)
    return any(events & (select.POLLERR | select.POLLHUP) for _, events in poll.poll(0))


def main() -> int:
    arguments, rest = parse_arguments()
    paths = arguments.paths
    script, path = paths[:2] if len(paths) > 1 else (None, paths[0])
    has_damage = is_in_script = False
    show_other_warning = warnings.showwarning

    def show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
        nonlocal has_damage
        if isinstance(message, DamageWarning):
            has_damage = True
            print(f"tracedat: {message}", file=sys.stderr)
        else:
            show_other_warning(message, *details, **more)

    warnings.showwarning = show_warning
    warnings.simplefilter("always", DamageWarning)
    try:
        path = "/dev/stdin" if path == "-" else path
        trace = open(path, salvage=True, kallsyms=arguments.kallsyms, symfs=arguments.symfs)
        for remark in trace.remarks:
            print(f"tracedat: {path}: {remark}", file=sys.stderr)
        if arguments.generate:
            generate(trace, script)
        else:
            is_in_script = Path(paths[0]).is_file()
            run_script(Path(paths[0]), trace, rest)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except (Error, OSError) as error:
        if isinstance(error, BrokenPipeError) and has_lost_reader():
            # A reader such as `head` may stop early. Python would write once more at its exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        elif is_in_script and isinstance(error, OSError):
            raise
        else:
            print(f"tracedat: {error}", file=sys.stderr)
            return 1
    return int(has_damage)


if __name__ == "__main__":
    sys.exit(main())
