"""Times a search of a paper-sized index beside one plain read of its file. Needs 7.5 GB of temporary disk."""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from runner.core.files import write_json
from runner.retrieval.index import DESCRIPTION, SKETCHES, open_index, scan
from runner.retrieval.ranking import rank

SIZE, QUERIES = 65536, 10


def own_memory() -> float:
    """In GB, without the page cache."""
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["RssAnon"].split()[0]) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=57000)
    rows, rng = parser.parse_args().rows, np.random.default_rng(0)
    block, queries = (rng.normal(0, SIZE**-0.5, (count, SIZE)).astype(np.float16) for count in (200, QUERIES))
    with tempfile.TemporaryDirectory() as folder, Path(folder, SKETCHES).open("w+b", buffering=0) as file:
        for start in range(0, rows, len(block)):
            file.write(block[: rows - start].data)
        os.fsync(file.fileno())
        write_json(Path(folder, DESCRIPTION), {"rows": rows, "size": SIZE})
        memory = []

        def read() -> None:
            file.seek(0)
            buffer = bytearray(2**22)
            while file.readinto(buffer):
                pass

        def search() -> None:
            index = open_index(folder)
            rank(scan(index, queries))
            memory.append(own_memory())

        def timed(work: Callable[[], None], cold: bool) -> float:
            if cold:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            started = time.perf_counter()
            work()
            return time.perf_counter() - started

        for name, cold in (("from disk", True), ("from the page cache", False)):
            pairs = [(timed(read, cold), timed(search, cold)) for _ in range(3)]
            reading, searching = map(statistics.median, zip(*pairs, strict=True))
            print(f"{name}: read {reading:.2f} s, search {searching:.2f} s, ratio {searching / reading:.2f}")
        print(f"memory beside the page cache, at the end of a search: {max(memory):.2f} GB")


if __name__ == "__main__":
    main()
