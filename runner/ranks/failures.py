"""Recognises a job that ran out of memory or disk, and names what to change."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from runner.errors import RunError, one_line

MEMORY_ADVICE = (
    "for training, lower engine.micro_batch, set engine.gradient_checkpointing=true, or use engine=zero3 with more "
    "engine.ranks; for evaluation and indexing, lower engine.pack_tokens and engine.decode_rows"
)
# torch and safetensors raise their own classes and drop the errno, so only the text tells.
NO_MEMORY = re.compile(r"out of memory|can't allocate memory", re.IGNORECASE)
NO_DISK = re.compile(
    r"No space left|quota exceeded|File too large|failed writing file|unexpected pos|iostream error", re.IGNORECASE
)


@contextmanager
def explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except RunError:
        raise
    except Exception as error:
        if isinstance(error, MemoryError) or NO_MEMORY.search(str(error)):
            raise RunError(f"out of memory ({one_line(error)[:120]}); {MEMORY_ADVICE}") from error
        if NO_DISK.search(str(error)):
            advice = "free some space (see unlearn-cache) or choose another output_root, and run the command again"
            raise RunError(f"cannot write to {folder}, because the disk is full; {advice}") from error
        raise


def exit_message(rank: int, status: int) -> str:
    if status == -9:
        return f"rank {rank} was killed, most often for want of host memory; {MEMORY_ADVICE}"
    return f"rank {rank} exited with status {status}"
