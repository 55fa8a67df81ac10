import gzip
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
