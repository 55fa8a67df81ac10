"""Where a trace is, and how it is opened. This is what travels when a trace is pickled."""

from __future__ import annotations

import dataclasses
import functools
import os
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from . import _native
from .errors import ChangedError, UnsupportedError
from .libraries import library

FilePath = str | os.PathLike[str]

# What object stores and servers call the thing that changes with a file's content.
_VERSION_KEYS = ("ETag", "etag", "generation", "mtime", "LastModified", "Last-Modified", "created")


def is_url(path: FilePath) -> bool:
    return isinstance(path, str) and "://" in path


@dataclasses.dataclass(frozen=True)
class Options:
    """The arguments of `open`."""

    salvage: bool = False
    kallsyms: FilePath | None = None
    symfs: FilePath | None = None
    threads: int | None = None
    map: bool = True
    # They may hold a password.
    storage_options: Mapping[str, Any] = dataclasses.field(default_factory=dict, repr=False)
    limits: Mapping[str, int] = dataclasses.field(default_factory=dict)

    def for_workers(self) -> Options:
        """A worker has one core, and all of a mapped file would count as its memory."""
        return dataclasses.replace(self, threads=1, map=False)

    def __post_init__(self) -> None:
        for name in ("kallsyms", "symfs"):
            if (path := getattr(self, name)) is not None:
                object.__setattr__(self, name, os.path.abspath(path))


@dataclasses.dataclass(frozen=True)
class Source:
    """A file or a folder, by its path or its URL."""

    path: str
    options: Options
    # Its size and its time of change, or the like. None if that was not taken, and for a pipe.
    version: object = None

    def open(self) -> tuple[Source, _native.Trace]:
        """The trace, and a source that opens only this version of it, from any folder."""
        options, remote = self.options, None
        symbols = None if options.kallsyms is None else Path(options.kallsyms).read_bytes()
        if options.symfs is not None and not Path(options.symfs).is_dir():
            raise NotADirectoryError(f"{options.symfs}: no such folder")
        path, version = self.path, self.check()
        if is_url(path):
            remote = self._remote_file(version)
        threads = options.threads or os.cpu_count() or 1
        settings = (options.salvage, options.map, threads, symbols, options.symfs)
        trace = _native.open(path, *settings, dict(options.limits), None, remote)
        return Source(path if is_url(path) else os.path.abspath(path), options, version), trace

    def check(self) -> Any:
        """The present version. It is an error if that is not the one which was taken."""
        present = self._remote_version() if is_url(self.path) else _local_version(self.path)
        if self.version is not None and self.version != present:
            raise ChangedError(f"{self.path}: it has changed or gone since it was first opened")
        return present

    def _file_system(self) -> tuple[Any, str]:
        fsspec = library("fsspec", "fsspec")
        system, name = fsspec.url_to_fs(self.path, **self.options.storage_options)
        return system, name

    def _remote_version(self) -> tuple[int, str]:
        system, name = self._file_system()
        system.invalidate_cache(name)
        try:
            facts = system.info(name)
        except FileNotFoundError as error:
            raise FileNotFoundError(f"{self.path}: no such file") from error
        except PermissionError as error:
            raise PermissionError(f"{self.path}: {error}") from error
        except OSError as error:
            raise OSError(f"{self.path}: {error}") from error
        if facts["type"] != "file":
            raise UnsupportedError(f"{self.path}: a folder is read only by a local path")
        if facts["size"] is None:
            raise UnsupportedError(f"{self.path}: its server does not tell its size")
        return facts["size"], next((str(facts[key]) for key in _VERSION_KEYS if key in facts), "")

    def _remote_file(self, version: tuple[int, str]) -> RemoteFile:
        system, name = self._file_system()
        return RemoteFile(version[0], functools.partial(_read_range, system, name))


@dataclasses.dataclass(frozen=True)
class RemoteFile:
    size: int
    read: Any


def _read_range(system: Any, name: str, start: int, end: int) -> Any:
    return system.cat_file(name, start=start, end=end)


def _local_version(path: str) -> object:
    try:
        facts = os.stat(path)
    except OSError:
        # Opening it says what is wrong.
        return None
    if stat.S_ISDIR(facts.st_mode):
        files = [file.stat() for file in Path(path).rglob("*") if file.is_file()]
        return sum(file.st_size for file in files), sum(file.st_mtime_ns for file in files)
    return (facts.st_size, facts.st_mtime_ns) if stat.S_ISREG(facts.st_mode) else None
