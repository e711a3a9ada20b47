"""One rank's view of its peers, and the one way in which work is split among them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor
from tqdm import tqdm

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Group:
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    store: dist.Store | None = None

    @property
    def leader(self) -> bool:
        return self.rank == 0

    @property
    def device(self) -> torch.device:
        return torch.device("cuda", self.local_rank) if torch.cuda.is_available() else torch.device("cpu")

    def sum(self, values: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(values)
        return values

    def wait_for_all(self) -> None:
        """Unlike a collective, this leaves the GPU idle: a slower rank may have layers on it."""
        if self.store is not None:
            meeting, place = divmod(self.store.add("arrivals", 1) - 1, self.size)
            if place == self.size - 1:
                self.store.set(f"arrived/{meeting}", "")
            self.store.wait([f"arrived/{meeting}"])

    def share(
        self,
        items: Sequence[Item],
        work: Callable[[Sequence[Item]], Sequence[Result]],
        workers: Sequence[int] | None = None,
    ) -> list[Result]:
        """Deals `items` out to the `workers` ranks, and gives every rank all the results, in order."""
        workers = workers or range(self.size)
        mine = work(items[workers.index(self.rank) :: len(workers)]) if self.rank in workers else []
        parts: list[Any] = [mine] * self.size
        if self.size > 1:
            self.wait_for_all()
            dist.all_gather_object(parts, mine)
        return [parts[workers[index % len(workers)]][index // len(workers)] for index in range(len(items))]

    def progress(self, label: str, total: int, unit: str, initial: int = 0) -> tqdm:
        return tqdm(desc=label, total=total, initial=initial, unit=unit, disable=not self.leader, mininterval=1)
