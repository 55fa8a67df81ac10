#!/usr/bin/env python3
"""Times whole processes beside libtracecmd and trace-cmd, and prints the table of docs/performance.md.

It needs Linux, 5 GB of disk, and Debian's babeltrace2, linux-perf, zstd, trace-cmd, libtracecmd-dev, libtraceevent-dev and libtracefs-dev.
"""

import argparse
import json
import os
import pathlib
import re
import shutil
import statistics
import struct
import subprocess
import time

from inputs import enlarge_ctf, enlarge_perf

PROJECT = pathlib.Path(__file__).resolve().parent.parent
PAGE = 4096
TESTDATA = PROJECT / "testdata"
PROFILES = TESTDATA / "profiles/x86_64-7.2"
# Each analysis, with a recording and those of its events that the analysis reads. Others would only flatter it.
WAITS = {
    "markers": ("spans", "ftrace/print"),
    "block": ("io", "block_rq_*"),
    "locks": ("mutex", "contention_*, sched_waking"),
    "memory": ("mem", "kmalloc, kfree, kmem_cache_*, mm_page_alloc, mm_page_free"),
}
WAITS_FILE_SIZE = 300_000_000


def output(*command):
    return subprocess.run(command, cwd=PROJECT, check=True, stdout=subprocess.PIPE, text=True).stdout


def convert(source, target, version, compression):
    command = ["trace-cmd", "convert", "-i", source, "-o", target, "--file-version", version, "--compression", compression]
    subprocess.run(command, check=True, capture_output=True)


def pid_offsets(header):
    """By event id, where in the payload a pid is."""
    formats = re.findall(rb"\nID: (\d+)\n(.*?)\nprint fmt", header, re.S)
    field = rb"field:(?:int|pid_t) (?:\w+_)?pid;\s*offset:(\d+);"
    return {int(number): [int(offset) for offset in re.findall(field, text)] for number, text in formats}


def with_other_pids(page, offsets, shift):
    """A page of a 64-bit kernel with every pid raised, but the idle task's. Also the places of its absolute times."""
    page, stamps = bytearray(page), [0]
    at, end = 16, 16 + (struct.unpack_from("<Q", page, 8)[0] & (1 << 27) - 1)
    while at < end:
        word, second = struct.unpack_from("<II", page, at)
        kind = word & 31
        size = 4 + 4 * kind if 1 <= kind <= 28 else 8 if kind >= 30 else 4 + second
        if kind == 31:
            stamps.append(at)
        if kind <= 28:
            payload = at + (4 if kind else 8)
            for offset in offsets[struct.unpack_from("<H", page, payload)[0]]:
                if (pid := struct.unpack_from("<i", page, payload + offset)[0]) > 0:
                    struct.pack_into("<i", page, payload + offset, pid + shift)
        at += size
    return page, stamps


def later(page, stamps, shift):
    """The time in the page's header is a whole word, and that of a record lies above its five bits of kind."""
    page = bytearray(page)
    for at in stamps:
        struct.pack_into("<Q", page, at, struct.unpack_from("<Q", page, at)[0] + (shift << 5 if at else shift))
    return page


def enlarge(source, target, cpus, repeats):
    """Replays the pages of a version 6 file with two CPUs, later and on more CPUs. Each pair of CPUs has its own tasks."""
    data = source.read_bytes()
    table = data.index(b"flyrecord\0") + 10
    runs = [data[start : start + size] for start, size in struct.iter_unpack("<QQ", data[table : table + 32])]
    pages = [[(struct.unpack_from("<Q", run, at)[0], run[at : at + PAGE]) for at in range(0, len(run), PAGE)] for run in runs]
    starts = [start for run in pages for start, _ in run]
    period = 2 * (max(starts) - min(starts))
    # Of the options only the clock's stays, which `convert` needs; another would hold the old count of CPUs.
    options, clock = b"options  \0\4\0" + bytes(6), struct.pack("<Q", 8) + b"[local]\0"
    header = data[: data.rindex(b"options  \0", 0, table) - 4] + struct.pack("<I", cpus) + options + b"flyrecord\0"
    start = offset = -(-(len(header) + 16 * cpus + len(clock)) // PAGE) * PAGE
    for cpu in range(cpus):
        size = repeats * len(runs[cpu % 2])
        header, offset = header + struct.pack("<QQ", offset, size), offset + size
    with target.open("wb") as out:
        out.write((header + clock).ljust(start, b"\0"))
        offsets = pid_offsets(data[:table])
        for cpu in range(cpus):
            pair = cpu // 2
            own = [with_other_pids(page, offsets, pair * 10_000) for _, page in pages[cpu % 2]]
            for shift in range(pair * 7919, pair * 7919 + repeats * period, period):
                out.writelines(later(page, stamps, shift) for page, stamps in own)


def make_missing_traces(folder, tracedat):
    convert(PROJECT / "testdata/sched.dat", folder / "source.dat", "6", "none")
    makers = {
        "cpu8.dat": lambda path: enlarge(folder / "source.dat", path, 8, 525),
        "cpu128.dat": lambda path: enlarge(folder / "source.dat", path, 128, 75),
        "cpu8-zstd.dat": lambda path: convert(folder / "cpu8.dat", path, "7", "zstd"),
        "formats.dat": lambda path: shutil.copy(PROJECT / "testdata/markers.dat", path),
        "perf.data": lambda path: enlarge_perf((TESTDATA / "perf/x86_64-6.1-mixed.data").read_bytes(), path, 2000),
        "dwarf.data": lambda path: enlarge_perf(subprocess.check_output(["zstd", "-dc", PROFILES / "dwarf.data.zst"]), path, 400),
        "lttng": lambda path: enlarge_ctf(TESTDATA / "ctf/lttng-2.13-sched", path, 400),
        "host.dat": lambda path: enlarge(folder / "source.dat", path, 4, 60),
    }
    for recording, events in WAITS.values():
        def make(path, recording=recording, events=events):
            selected, cause = folder / "selected.dat", folder / "cause.dat"
            output(tracedat, "export", "-q", "--format", "dat", "--force", "-F", events, "-o", selected, TESTDATA / f"causes/{recording}.dat")
            convert(selected, cause, "6", "none")
            enlarge(cause, path, 2, WAITS_FILE_SIZE // cause.stat().st_size)
        makers[f"{recording}.dat"] = make
    for name, make in makers.items():
        if not (folder / name).exists():
            make(folder / "part")
            (folder / "part").rename(folder / name)


def cache_afresh(path):
    """Linux caches a file that it reads from disk in large pieces, and one that was just written often in single pages."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        while file.read(1 << 20):
            pass


def remove_output(command):
    """So that no job pays for deleting another's, or runs while it goes to the disk."""
    if "export" in command and "-o" in command:
        path = command[command.index("-o") + 1]
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def peak_heap(command):
    """In MB, by sampling: the resident memory that is not a mapped file."""
    peak, process = 0, subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        found = re.search(r"RssAnon:\s*(\d+)", pathlib.Path(f"/proc/{process.pid}/status").read_text())
        peak = max(peak, int(found[1]) if found else 0)
    remove_output(command)
    return peak / 1000


def seconds(command):
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    elapsed = time.perf_counter() - start
    remove_output(command)
    return elapsed


def compare(peer_name, peer, jobs, rounds):
    """Each round runs the peer and then every job, so that all see the same machine."""
    commands = [peer, *jobs.values()]
    for path in {word for word in peer if isinstance(word, pathlib.Path) and word.is_file()}:
        cache_afresh(path)
    heaps = [peak_heap(command) for command in jobs.values()]
    theirs, *ours = map(statistics.median, zip(*([seconds(command) for command in commands] for _ in range(rounds))))
    for name, median, heap in zip(jobs, ours, heaps):
        print(f"| {name} | {median:.3f} s | {peer_name} | {theirs:.3f} s | {theirs / median:.2f}× | {heap:.0f} MB |", flush=True)


def other_libtracecmd(folder):
    """What to put before the baseline so that it runs with the libraries in `folder`, and with their loader if it is there."""
    if not list(folder.glob("libtracecmd.so*")):
        raise SystemExit(f"{folder} has no libtracecmd.so")
    loaders = list(folder.glob("ld-linux*"))
    return [loaders[0], "--library-path", folder] if loaders else ["env", f"LD_LIBRARY_PATH={folder}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="where the traces are; missing ones are made from testdata/")
    parser.add_argument("--libtracecmd", type=pathlib.Path, metavar="DIR", help="a folder with another libtracecmd.so and what it needs")
    parser.add_argument("--trace-cmd", default="trace-cmd", metavar="PROGRAM", help="another trace-cmd to time")
    parser.add_argument("--perf", default="perf", metavar="PROGRAM", help="another perf to time")
    parser.add_argument("--babeltrace", default="babeltrace2", metavar="PROGRAM", help="another Babeltrace to time")
    parser.add_argument("--release", metavar="PROGRAM", help="the command `tracedat` of a release, to time beside this one")
    parser.add_argument("--at", type=float, help="the time to seek to; the default is the middle")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    target = pathlib.Path(json.loads(output("cargo", "metadata", "--no-deps", "--format-version=1"))["target_directory"])
    folder = pathlib.Path(arguments.folder or target / "compare").resolve()
    folder.mkdir(parents=True, exist_ok=True)
    output("cargo", "build", "--release", "--features", "full", "--bins", "--example", "scan")
    scan, tracedat = target / "release/examples/scan", target / "release/tracedat"
    flags = output("pkg-config", "--cflags", "--libs", "libtracecmd", "libtraceevent", "libtracefs").split()
    output("cc", "-O2", "benches/baseline.c", *flags, "-o", folder / "baseline")
    baseline = [*(other_libtracecmd(arguments.libtracecmd.resolve()) if arguments.libtracecmd else []), folder / "baseline"]
    make_missing_traces(folder, tracedat)
    cpu8, compressed = folder / "cpu8.dat", folder / "cpu8-zstd.dat"

    def scans(path, *variants):
        return {"`" + " ".join(["scan", *flags.split(), path.name]) + "`": [scan, *flags.split(), path] for flags in variants}

    def jobs(path, *variants):
        return {f"`{words} {path.name}`": [tracedat, *words.split(), path] for words in variants}

    print("| Job | Time | Beside | Its time | Speed | Heap |\n|---|--:|---|--:|--:|--:|")
    both = ["--iterator", "--threads 2", "--fold", "--fold --threads 2"]
    for name, variants in [("cpu8", both), ("cpu128", both[1:]), ("cpu8-zstd", both), ("formats", [])]:
        path = folder / f"{name}.dat"
        ordered = scans(path, "", *variants)
        if len({output(*command) for command in [[*baseline, path], *ordered.values()]}) != 1:
            raise SystemExit(f"{path}: the checksums differ")
        compare("libtracecmd", [*baseline, path], ordered, arguments.rounds)
    for path in [cpu8, folder / "cpu128.dat"]:
        if output(scan, path).split()[0] != output(scan, "--unordered", path).split()[0]:
            raise SystemExit(f"{path}: the counts differ")
        compare("`cat`", ["cat", path], scans(path, "", "--threads 2", "--unordered", "--unordered --threads 2"), arguments.rounds)

    compare("`trace-cmd report -N`", [arguments.trace_cmd, "report", "-N", cpu8], jobs(cpu8, "report", "report --threads 1"), arguments.rounds)
    first, last = map(float, re.search(r"^span +(\S+) to (\S+)", output(tracedat, "info", compressed), re.M).groups())
    # A window that has events: the replays leave pauses between them.
    middle = (first + last) // 2
    around = output(tracedat, "report", "--from", str(middle), "--to", str(middle + 2), compressed)
    moment = arguments.at or float(re.search(r" (\d+\.\d{3})\d+: ", around)[1])
    compare("`scan`", [scan, compressed], jobs(compressed, f"report --from {moment} --to {moment + 0.001:.3f}"), arguments.rounds)
    compare("`scan`", [scan, cpu8], jobs(cpu8, "info", "sched", "softirq", "cpus", "overview"), arguments.rounds)
    for analysis, (recording, _) in WAITS.items():
        path = folder / f"{recording}.dat"
        compare("`scan`", [scan, path], jobs(path, analysis), arguments.rounds)
    perf_script = [arguments.perf, "script", "--force", "-i"]
    compare("`perf script`", [*perf_script, folder / "perf.data"], jobs(folder / "perf.data", "report"), arguments.rounds)
    symfs = ["--symfs", PROFILES / "root"]
    flame = {"`flame --folded --symfs DIR dwarf.data`": [tracedat, "flame", "--folded", *symfs, folder / "dwarf.data"]}
    compare("`perf script --no-inline`", [*perf_script, folder / "dwarf.data", "--no-inline", *symfs], flame, arguments.rounds)
    compare("`babeltrace2 -o dummy`", [arguments.babeltrace, "-o", "dummy", folder / "lttng"], scans(folder / "lttng", ""), arguments.rounds)
    export = lambda format: [tracedat, "export", "--format", format, "--force", "-o", folder / "exported", cpu8]
    formats = ["parquet", "jsonl", "csv", "sqlite", "ftrace", "perfetto"]
    compare("libtracecmd", [*baseline, cpu8], {f"`export --format {format} cpu8.dat`": export(format) for format in formats}, arguments.rounds)
    if arguments.release:
        text = folder / "cpu8.txt"
        if not text.exists():
            output(tracedat, "export", "--format", "ftrace", "--to", f"{first + (last - first) / 4:.3f}", "-o", text, cpu8)
        exports = [f"export --format {format}" for format in ["perfetto", "jsonl"]]
        pairs = [(cpu8, words) for words in ["info", "sched", "report", *exports]] + [(folder / "cpu128.dat", "sched"), (text, "info")]
        for path, words in pairs:
            compare("The release", [arguments.release, *words.split(), path], jobs(path, words), arguments.rounds)


if __name__ == "__main__":
    main()
