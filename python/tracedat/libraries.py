"""The libraries that only some jobs need."""

import importlib
from typing import Any


def library(name: str, extra: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        advice = f"this needs {name}: install it, or tracedat[{extra}]"
        raise ModuleNotFoundError(advice, name=name) from error
