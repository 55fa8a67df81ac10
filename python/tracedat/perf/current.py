"""What the modules that a script imports know of the trace that it runs on."""

from .. import _native

trace: _native.Trace | None = None
