"""Makes a large perf.data and a large CTF session out of small recordings, for compare.py."""

import shutil
import struct
from pathlib import Path

EXIT, SAMPLE = 4, 9
FINISHED_ROUND = struct.pack("<IHH", 68, 0, 8)
# The fields that may come before a sample's time: its identifier, its address and its thread.
BEFORE_TIME = 1 << 16 | 1 | 2
# In the header of LTTng's packets.
PACKET_TIMES_AT, PACKET_SIZE_AT, PACKET_NUMBER_AT = 32, 56, 64


def enlarge_perf(data: bytes, target: Path, repeats: int) -> None:
    """Replays the samples of a little-endian perf.data, later each time. Its tasks never exit."""
    attrs, _, start, size = struct.unpack_from("<4Q", data, 24)
    sample_type = struct.unpack_from("<Q", data, attrs + 24)[0]
    time_at = 8 + 8 * (sample_type & BEFORE_TIME).bit_count()
    others, samples, at = [], [], start
    while at < start + size:
        kind, _, length = struct.unpack_from("<IHH", data, at)
        record = data[at : at + length]
        if kind == SAMPLE:
            samples.append((struct.unpack_from("<Q", record, time_at)[0], record))
        elif kind != EXIT and record != FINISHED_ROUND:
            others.append(record)
        at += length
    period = 2 * (max(samples)[0] - min(samples)[0])
    records = others
    for shift in range(0, repeats * period, period):
        for time, record in samples:
            records.append(record[:time_at] + struct.pack("<Q", time + shift) + record[time_at + 8 :])
        records.append(FINISHED_ROUND)
    body = b"".join(records)

    # A table after the records has the offset of each feature's section.
    head, tail = bytearray(data[:start]), bytearray(data[start + size :])
    struct.pack_into("<Q", head, 48, len(body))
    for feature in range(int.from_bytes(data[72:104], "little").bit_count()):
        offset = struct.unpack_from("<Q", tail, 16 * feature)[0]
        struct.pack_into("<Q", tail, 16 * feature, offset + len(body) - size)
    target.write_bytes(head + body + tail)


def enlarge_ctf(trace: Path, target: Path, repeats: int) -> None:
    """Replays each stream of a kernel trace of LTTng 2.13, later each time."""
    shutil.copytree(trace, target, ignore=shutil.ignore_patterns("index"))
    for stream in [path for path in target.rglob("*_[0-9]*") if path.is_file()]:
        data, packets = stream.read_bytes(), []
        while data:
            size = struct.unpack_from("<Q", data, PACKET_SIZE_AT)[0] // 8
            packets.append((data[:size], _times_in(data[:size])))
            data = data[size:]
        with stream.open("wb") as out:
            for number, (packet, times) in enumerate(packets * repeats):
                later = bytearray(packet)
                struct.pack_into("<Q", later, PACKET_NUMBER_AT, number)
                # Most events have only the low bits of their time, which this shift leaves alone.
                for at, time in times:
                    struct.pack_into("<Q", later, at, time + (number // len(packets) << 32))
                out.write(later)


def _times_in(packet: bytes) -> list[tuple[int, int]]:
    """Each place that holds a whole time of this packet, with that time."""
    begin, end = struct.unpack_from("<QQ", packet, PACKET_TIMES_AT)
    words = ((at, struct.unpack_from("<Q", packet, at)[0]) for at in range(len(packet) - 7))
    return [(at, word) for at, word in words if begin <= word <= end]
