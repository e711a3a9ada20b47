"""Reads an offline W&B run back: a 7-byte header, then LevelDB log records in 32 KiB blocks."""

import json
import struct

from wandb.proto.wandb_internal_pb2 import Record

BLOCK, HEADER = 32768, 7
FULL, LAST = 1, 4


def records(path):
    data, offset, pending = path.read_bytes(), HEADER, b""
    while offset + HEADER <= len(data):
        if (room := BLOCK - offset % BLOCK) < HEADER:
            offset += room
            continue
        _, length, kind = struct.unpack_from("<IHB", data, offset)
        pending += data[offset + HEADER : offset + HEADER + length]
        offset += HEADER + length
        if kind in (FULL, LAST):
            yield Record.FromString(pending)
            pending = b""


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def read(path):
    entries = list(records(path))
    return {
        "config": next(values(entry.run.config.update) for entry in entries if entry.HasField("run")),
        "history": [values(entry.history.item) for entry in entries if entry.HasField("history")],
        "exit_code": next(entry.exit.exit_code for entry in entries if entry.HasField("exit")),
    }


def runs(folder):
    return sorted(folder.glob("wandb/offline-run-*/*.wandb"))
