"""Finds the traces that some paths, folders, globs and URLs mean."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from ..libraries import library
from ..source import FilePath, is_url


class File(NamedTuple):
    path: str
    size: int


def find_files(paths: Iterable[FilePath], storage_options: Mapping[str, Any]) -> list[File]:
    """Each trace once: in the order of `paths`, and by name within a folder or a glob."""
    found: dict[str, File] = {}
    for given in paths:
        path = os.fspath(given).removeprefix("file://").removeprefix("file:")
        own = sorted(_remote(path, storage_options) if is_url(path) else _local(path))
        if not own:
            raise FileNotFoundError(f"{path}: no file is there")
        found.update((file.path, file) for file in own)
    if not found:
        raise ValueError("no path is given")
    return list(found.values())


def _is_hidden(name: str) -> bool:
    """As for Spark, whose own writers leave a `_SUCCESS`."""
    return name.startswith((".", "_"))


def _local(pattern: str) -> Iterator[File]:
    pattern = os.path.expanduser(pattern)
    for path in [pattern] if os.path.lexists(pattern) else glob.glob(pattern, recursive=True):
        yield from _below(os.path.abspath(path))


def _below(path: str) -> Iterator[File]:
    if not os.path.isdir(path):
        yield File(path, os.path.getsize(path) if os.path.exists(path) else 0)
        return
    names = set(os.listdir(path))
    # A trace of LTTng, a copy of tracefs, or what `perf record --threads` writes.
    if _is_ctf(path) or {"per_cpu", "events"} <= names or {"data", "data.0"} <= names:
        yield File(path, 0)
        return
    for name in names:
        if not _is_hidden(name):
            yield from _below(os.path.join(path, name))


def _is_ctf(folder: str) -> bool:
    """Its metadata is in packets of either byte order, in text, or in JSON."""
    metadata = os.path.join(folder, "metadata")
    if not os.path.isfile(metadata):
        return False
    with open(metadata, "rb") as file:
        return file.read(6).startswith(
            (b"\x57\x1d\xd1\x75", b"\x75\xd1\x1d\x57", b"/* CTF", b"\x1e")
        )


def _remote(url: str, storage_options: Mapping[str, Any]) -> Iterator[File]:
    system, pattern = library("fsspec", "fsspec").url_to_fs(url, **storage_options)
    system.invalidate_cache()
    if system.isfile(pattern):
        yield File(url, system.size(pattern) or 0)
        return
    # An archive's own URL follows that of its member, as in zip://*.dat::s3://bucket/all.zip.
    _, separator, archive = url.partition("::")
    if glob.has_magic(pattern):
        matches = system.glob(pattern, detail=True)
    else:
        matches = {pattern: {"type": "directory"}}
    for match, facts in matches.items():
        files = {match: facts} if facts["type"] == "file" else system.find(match, detail=True)
        for name, facts in files.items():
            if not any(map(_is_hidden, name[len(match) :].split("/"))) and name[-1] != "/":
                yield File(system.unstrip_protocol(name) + separator + archive, facts["size"] or 0)
