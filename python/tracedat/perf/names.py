"""The names that a script has for events and their fields."""

import re

# The system of an event whose input names none.
UNNAMED_SYSTEM = "text"


def identifier(name: str) -> str:
    """`name` with `_` for all that cannot stand in a Python name."""
    return re.sub(r"[^A-Za-z0-9_]|^(?=[0-9])|^$", "_", name)


def handler_name(system: str, event: str) -> str:
    return identifier(f"{system}__{event}")


def is_sample(system: str, fields: list[str]) -> bool:
    """Whether events come from a counter or a timer, and not from a tracepoint."""
    return system == UNNAMED_SYSTEM and "period" in fields


def own_fields(fields: list[str]) -> list[str]:
    """Without the contexts of a CTF event, which come last."""
    return [name for name in fields if not name.startswith(("context.", "packet."))]
