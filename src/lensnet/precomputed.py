"""Keeps what a module computes from its own weights alone, for as long as they stay the same."""

from collections.abc import Callable
from itertools import chain
from typing import Any

import torch
from torch import nn


class Precomputed[T]:
    def __init__(self) -> None:
        self._state: list[tuple[int, int]] | None = None
        self._value: T

    def __reduce__(self) -> tuple[Any, ...]:
        return Precomputed, ()  # a copied module starts afresh

    def get(self, module: nn.Module, compute: Callable[[], T]) -> T:
        """`compute()`, reused between calls in evaluation mode that need no gradient."""
        if torch.compiler.is_exporting() and self._state is not None:
            return self._value
        if module.training or torch.is_grad_enabled():
            self._state = None  # fused optimisers change weights without raising their versions
            return compute()
        # `parameters()` builds each one's name, which would take milliseconds of every frame.
        parts = (chain(part._parameters.values(), part._buffers.values()) for part in module.modules())
        tensors = (tensor for part in parts for tensor in part if tensor is not None)
        state = [(tensor.data_ptr(), 0 if tensor.is_inference() else tensor._version) for tensor in tensors]
        if state != self._state:
            self._value, self._state = compute(), state
        return self._value
