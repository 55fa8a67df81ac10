"""The way into Dask, which is imported only when it is used."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from .libraries import library
from .source import FilePath


def read_dask(
    paths: FilePath | Iterable[FilePath],
    event: str | None = None,
    *,
    table: str | None = None,
    columns: Iterable[str] | None = None,
    **options: Any,
) -> Any:
    """One kind of event in files, folders, globs or URLs, as a dataframe of Dask.

    table: an analysis of each file instead, or "damage", or a side table such as "call_chains".
    columns: only these. Without common_sequence, no slice has to be counted beforehand.
    options: those of `open`, of `Trace.table` or of the analysis, and `slice_size` in bytes.
    """
    library("dask.dataframe", "dask")
    from .fleet.frames import read_frame
    from .fleet.query import query_of

    paths = [paths] if isinstance(paths, str | os.PathLike) else paths
    return read_frame(paths, query_of(event, table, options), columns)
