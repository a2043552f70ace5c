"""The processes that train together, as torchrun or a launcher like it started them."""

import os
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed

from lensnet.errors import LensnetError

# The others wait while the leader calibrates or scores. A process that dies is the launcher's to notice.
_PATIENCE = timedelta(days=7)


class ProcessGroup:
    def __init__(self, device: torch.device) -> None:
        self.size, self.rank, self.device = int(os.environ.get("WORLD_SIZE", 1)), int(os.environ.get("RANK", 0)), device
        if self.size > 1 and device.type == "cuda":
            self.device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
            torch.cuda.set_device(self.device)
        elif self.size > 1:
            self.device = torch.device("cpu")
        if self.size > 1 and not distributed.is_initialized():
            distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def from_leader[Result](self, work: Callable[[], Result]) -> Result:
        """Only the first process does the work. All get its result, or its error."""
        if self.size == 1:
            return work()
        try:
            outcome: Any = work() if self.leads else None
        except LensnetError as error:
            outcome = error
        distributed.broadcast_object_list(shared := [outcome])
        if isinstance(shared[0], LensnetError):
            raise shared[0]
        return outcome if self.leads else shared[0]

    def union(self, own: set[int]) -> set[int]:
        sets = [own] * self.size
        if self.size > 1:
            distributed.all_gather_object(sets, own)
        return set().union(*sets)

    def total(self, *numbers: float) -> list[float]:
        if self.size == 1:
            return list(numbers)
        distributed.all_reduce(sums := torch.tensor(numbers, dtype=torch.float64, device=self.device))
        return sums.tolist()

    def average(self, tensors: Sequence[Tensor]) -> None:
        """In place, in one exchange. DistributedDataParallel needs the same weights to learn in every update."""
        if self.size > 1:
            distributed.all_reduce(total := torch.cat([tensor.flatten() for tensor in tensors]) / self.size)
            for tensor, part in zip(tensors, total.split([tensor.numel() for tensor in tensors]), strict=True):
                tensor.copy_(part.view(tensor.shape))
