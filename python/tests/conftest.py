import gzip
import shutil
from pathlib import Path

import pytest

import tracedat

TESTDATA = Path(__file__).parents[2] / "testdata"


def text_of(name):
    return gzip.decompress((TESTDATA / name).read_bytes()).decode(errors="backslashreplace")


@pytest.fixture(scope="session")
def sched():
    return tracedat.open(TESTDATA / "sched.dat")


@pytest.fixture(scope="session")
def kernel_text():
    return text_of("sched.kernel.txt.gz")


@pytest.fixture(scope="session")
def fleet(tmp_path_factory):
    """A folder with both word sizes, both byte orders, several kernels, and a text trace."""
    folder = tmp_path_factory.mktemp("fleet")
    names = ["armhf-6.1-sched.dat", "lost.dat", "s390x-6.1-sched.dat", "sched.dat"]
    for name in [*names, "sched.kernel.txt.gz"]:
        shutil.copy(TESTDATA / name, folder)
    (folder / "_SUCCESS").touch()
    return folder


@pytest.fixture(scope="session")
def damaged(tmp_path_factory):
    """A folder with a sound file, a cut one, and one that is no trace."""
    folder = tmp_path_factory.mktemp("damaged")
    shutil.copy(TESTDATA / "sched.dat", folder / "a.dat")
    (folder / "cut.dat").write_bytes((TESTDATA / "lost.dat").read_bytes()[:-3000])
    (folder / "noise.dat").write_bytes(bytes(range(256)))
    return folder


def traces_in(folder):
    return sorted(path for path in folder.iterdir() if path.name != "_SUCCESS")


def local_rows(paths, event, **options):
    """The rows of one local read of all files, numbered in each file."""
    rows = tracedat.open(paths).table(event, **options).to_dicts()
    found = []
    for number, path in enumerate(paths):
        own = [row for row in rows if row.get("common_file", 0) == number]
        found += [
            {**row, "common_sequence": at, "common_path": str(path)} for at, row in enumerate(own)
        ]
    for row in found:
        row.pop("common_file", None)
    assert found
    return found
