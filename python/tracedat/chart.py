"""Pictures."""

import mimetypes
import os
from typing import Any

from . import _native
from .errors import UsageError


class Chart:
    """An SVG picture, which shows itself in a notebook."""

    def __init__(self, svg: str, source: _native.Trace | None = None) -> None:
        self.svg = svg
        self._source = source

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes it as SVG. Without `overwrite` it replaces only an earlier chart."""
        kind, compression = mimetypes.guess_type(path)
        if compression or kind and not kind.endswith(("xml", "html", "plain")):
            raise UsageError(f"{path}: a chart is SVG, so give it a name that ends in .svg")
        _native.save_chart(self.svg, self._source, path, overwrite)

    def __reduce__(self) -> tuple[Any, ...]:
        return Chart, (self.svg,)

    def _repr_svg_(self) -> str:
        return self.svg
