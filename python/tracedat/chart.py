"""Pictures."""

import os
from collections.abc import Callable

from . import _native


class Chart:
    """An SVG picture, which shows itself in a notebook."""

    def __init__(self, svg: str, source: Callable[[], _native.Scan]) -> None:
        self.svg = svg
        self._source = source

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes it. Without `overwrite` it replaces only an earlier chart."""
        self._source().save_chart(self.svg, path, overwrite)

    def _repr_svg_(self) -> str:
        return self.svg
