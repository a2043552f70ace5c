"""The processes that train together, as Accelerate or torchrun started them."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from accelerate import PartialState
from accelerate.utils import broadcast_object_list, reduce
from torch import Tensor

from lensnet.errors import LensnetError

Result = TypeVar("Result")


class Team:
    def __init__(self, device: torch.device) -> None:
        state = PartialState(cpu=device.type == "cpu")
        self.rank: int = state.process_index
        self.size: int = state.num_processes
        self.device: torch.device = state.device if self.size > 1 else device

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def from_leader(self, work: Callable[[], Result]) -> Result:
        """Only the first process does the work. All get its result, or its error."""
        if self.size == 1:
            return work()
        try:
            outcome: object = work() if self.leads else None
        except LensnetError as error:
            outcome = error
        (shared,) = broadcast_object_list([outcome])
        if isinstance(shared, LensnetError):
            raise shared
        return outcome if self.leads else shared  # type: ignore[return-value]

    def total(self, *numbers: float) -> list[float]:
        if self.size == 1:
            return list(numbers)
        return reduce(torch.tensor(numbers, dtype=torch.float64, device=self.device), "sum").tolist()

    def average(self, tensors: Sequence[Tensor]) -> None:
        """In place, in one exchange."""
        if self.size > 1:
            total = reduce(torch.cat([tensor.flatten() for tensor in tensors]), "sum") / self.size
            for tensor, part in zip(tensors, total.split([tensor.numel() for tensor in tensors]), strict=True):
                tensor.copy_(part.view(tensor.shape))
