"""Times rivals in turn, so that a change in the machine's load falls on all alike."""

import ctypes
import platform
import statistics
import time
from collections.abc import Callable

import torch


def describe_machine(device: torch.device) -> str:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{torch.get_num_threads()} CPU threads"
    return f"{name}, PyTorch {torch.__version__}, {platform.machine()}"


def keep_freed_memory() -> None:
    """As the command line does. It speeds up the peers too."""
    ctypes.CDLL(None).mallopt(-1, 2**31 - 1)
    ctypes.CDLL(None).mallopt(-3, 1 << 28)


def race(rivals: dict[str, Callable[[], object]], rounds: int, warm_up: int = 2) -> dict[str, float]:
    """The median seconds of each."""
    seconds: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(warm_up + rounds):
        for name, work in rivals.items():
            start = time.perf_counter()
            work()
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(values[warm_up:]) for name, values in seconds.items()}


def report(title: str, seconds: dict[str, float]) -> None:
    """The first is the peer."""
    print(f"\n{title}")
    for name, value in seconds.items():
        print(f"  {name:36} {1000 * value:9.1f} ms {next(iter(seconds.values())) / value:6.1f}x", flush=True)
