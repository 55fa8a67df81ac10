"""Loads a script, finds its handlers, and gives them the events."""

import importlib
import inspect
import os
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import _native
from ..trace import Trace
from . import current
from .names import UNNAMED_SYSTEM, handler_name, identifier, is_sample, own_fields

MODULES = Path(__file__).parent / "modules"


@dataclass
class Handler:
    format_index: int
    name: str
    function: Callable[..., object]
    arguments: list[str]
    # The positions of the fields that it takes.
    fields: Sequence[int] = ()


def parameters_of(function: Callable[..., object]) -> list[str]:
    kinds = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return [it.name for it in inspect.signature(function).parameters.values() if it.kind in kinds]


def arguments_of_handler(
    function: Callable[..., object], fields: list[str]
) -> tuple[list[str], Sequence[int]]:
    """The kinds of its arguments, and the positions of the fields among them."""
    parameters = parameters_of(function)
    arguments = ["name_and_context", "common", "call_chain", "fields"]
    own = parameters[8:]
    # Scripts from before call chains lack that parameter.
    if "common_callchain" not in parameters and (
        len(parameters) == 7 + len(fields) or set(parameters[7:8]) & set(fields)
    ):
        arguments.remove("call_chain")
        own = parameters[7:]
    if len(own) == len(fields) + 1 or own[-1:] == ["perf_sample_dict"]:
        arguments.append("sample_dict")
        own.pop()
    # Another kernel or recorder may have more fields than the script was written for.
    if own and set(own) < set(fields):
        return arguments, [fields.index(name) for name in own]
    takes_all = any(
        it.kind == it.VAR_POSITIONAL for it in inspect.signature(function).parameters.values()
    )
    return arguments, range(len(fields) if takes_all else min(len(own), len(fields)))


def arguments_of_fallback(function: Callable[..., object]) -> list[str]:
    match len(parameters_of(function)):
        case 7:
            return ["name_and_context", "common"]
        case 4:
            return ["name_and_context", "field_dict", "sample_dict"]
        case _:
            return ["name_and_context", "field_dict"]


def find_handlers(script: dict[str, Any], trace: _native.Trace) -> Iterator[Handler]:
    functions = {name: value for name, value in script.items() if callable(value)}
    for index, (system, event, fields) in enumerate(trace.formats()):
        name = handler_name(system, event)
        if is_sample(system, fields):
            if function := functions.get("process_event"):
                yield Handler(index, name, function, ["sample_dict"])
            continue
        if system == UNNAMED_SYSTEM:
            name = next((it for it in functions if it.endswith(f"__{identifier(event)}")), name)
        if function := functions.get(name):
            yield Handler(
                index, name, function, *arguments_of_handler(function, own_fields(fields))
            )
        elif function := functions.get("trace_unhandled"):
            yield Handler(index, name, function, arguments_of_fallback(function))


def define_tables(handlers: list[Handler], trace: _native.Trace) -> None:
    """Fills the tables behind `flag_str` and `symbol_str`."""
    core = importlib.import_module("Core")
    formats = trace.formats()
    for handler in handlers:
        system, event, _ = formats[handler.format_index]
        for field, separator, entries in trace.name_tables(f"{system}/{event}"):
            define = core.define_symbolic_value if separator is None else core.define_flag_value
            if separator is not None:
                core.define_flag_field(handler.name, field, separator)
            for value, name in entries:
                define(handler.name, field, value, name)


def load(path: Path, arguments: list[str], context: _native.Context) -> dict[str, Any]:
    """Runs the script's top level as the main program, and returns its globals."""
    sys.argv = [str(path), *arguments]
    sys.path[:0] = [str(MODULES), str(path.parent)]
    # Scripts look for perf's modules under this folder, and find ours first.
    os.environ.setdefault("PERF_EXEC_PATH", str(MODULES))
    module = types.ModuleType("__main__")
    vars(module).update(__file__=str(path), perf_script_context=context)
    sys.modules["__main__"] = module
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return vars(module)


def run_script(path: Path, trace: Trace, arguments: list[str]) -> None:
    current.trace = trace._trace
    context = _native.Context()
    script = load(path, arguments, context)
    if "trace_begin" in script:
        script["trace_begin"]()
    handlers = list(find_handlers(script, trace._trace))
    if not handlers:
        print("tracedat: the script handles no event that the trace describes", file=sys.stderr)
    define_tables(handlers, trace._trace)
    try:
        trace._scan({}).run_script(context, handlers)
    except KeyboardInterrupt:
        # As under perf, Ctrl-C still gives the summary.
        end(script)
        raise
    end(script)


def end(script: dict[str, Any]) -> None:
    if "trace_end" in script:
        script["trace_end"]()
