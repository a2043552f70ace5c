"""LensNet and lensnet-lite beside the authors' code.

    python benchmarks/networks.py AUTHORS [--lite MODEL CAPTURE] [--device cuda] [--keep-memory]

AUTHORS is a checkout of github.com/baijiesong/Lensnet.
"""

import argparse
import multiprocessing
import resource
import runpy
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from timing import describe_machine, keep_freed_memory, race, report

import lensnet
from lensnet.devices import choose_device, uses_bfloat16
from lensnet.metrics.fidelity import psnr
from lensnet.networks.lensnet import LensNet
from lensnet.optics.resampling import to_array, to_tensor

SIZE = (320, 320)


def their_network(checkout: Path, size: tuple[int, int]) -> torch.nn.Module:
    network = runpy.run_path(str(checkout / "models/LensNet.py"))["LensNet"]()
    network.psf = torch.nn.Parameter(torch.rand(1, 3, *size))
    network.w.data.fill_(1)  # at its first value the filters are rounding noise, which no two programs share
    return network


def their_call(network: torch.nn.Module, capture: object, device: torch.device) -> Callable[[], object]:
    network.to(device).eval()
    return torch.no_grad()(lambda: to_array(network(to_tensor(capture)[None].contiguous().to(device))[0]))


def inference(checkout: Path, device: torch.device) -> None:
    theirs, capture = their_network(checkout, SIZE), to_array(torch.rand(3, *SIZE))
    with tempfile.TemporaryDirectory() as folder:
        torch.save({"state_dict": theirs.state_dict()}, path := Path(folder) / "theirs.pth")
        exact, default = (lensnet.import_checkpoint(path).to(str(device), "float32") for _ in range(2))
    default.bfloat16 = uses_bfloat16("auto", device)  # as for a model whose scores were seen to hold in it
    rivals = {
        "authors": their_call(theirs, capture, device),
        "lensnet, float32": lambda: exact(capture),
        "lensnet, default precision": lambda: default(capture),
    }
    report("A frame of 320x320", race(rivals, 7))
    difference = abs(rivals["authors"]() - exact(capture)).max()
    print(f"  largest difference in float32: {difference:.1e}; default is bfloat16: {default.bfloat16}")


def training_step(checkout: Path, device: torch.device, rival: str) -> Callable[[], None]:
    network = (their_network(checkout, SIZE) if rival == "authors" else LensNet(SIZE)).to(device)
    optimizer = torch.optim.AdamW(network.parameters(), 2e-4, fused=None if rival == "authors" else True)
    captures, scenes = torch.rand(2, 4, 3, *SIZE, device=device)
    reduced = rival == "lensnet, default precision" and uses_bfloat16("auto", device)

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast(device.type, torch.bfloat16, enabled=reduced):
            pictures = network(captures)
        F.mse_loss(pictures, scenes).backward()
        optimizer.step()

    return step


def train_alone(checkout: Path, device: torch.device, rival: str) -> tuple[float, float]:
    """In a process of its own, whose peak memory is then the step's."""
    seconds = race({rival: training_step(checkout, device, rival)}, 2, warm_up=1)[rival]
    on_gpu = device.type == "cuda"
    return seconds, torch.cuda.max_memory_allocated() if on_gpu else 1024 * resource.getrusage(0).ru_maxrss


def training(checkout: Path, device: torch.device) -> None:
    rivals = ("authors", "lensnet, float32", "lensnet, default precision")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        results = {rival: pool.apply(train_alone, (checkout, device, rival)) for rival in rivals}
    report("A training step of 4 frames, under MSE", {rival: seconds for rival, (seconds, _) in results.items()})
    print("  peak memory:", ", ".join(f"{peak / 1e9:.1f} GB" for _, peak in results.values()))


def lite(checkout: Path, device: torch.device, path: Path, capture_path: Path) -> None:
    model = lensnet.load(path, device=str(device))
    capture = model.reader(capture_path)
    theirs = their_call(their_network(checkout, capture.shape[:2]), capture, device)
    seconds = race({"authors": theirs, model.method: lambda: [model(capture) for _ in range(10)]}, 5)
    report("A frame of {}x{}".format(*capture.shape), seconds | {model.method: seconds[model.method] / 10})


def graphed(work: Callable[[], object]) -> Callable[[], None]:
    """`work` as one CUDA graph."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        for _ in range(3):
            work()
    stream.synchronize()
    with torch.cuda.graph(graph):
        work()
    return graph.replay


@torch.no_grad()
def launches(checkout: Path, name: str, module: torch.nn.Module, size: tuple[int, int]) -> None:
    """With the frame on the GPU already, where most of the time goes in starting kernels."""
    captures, theirs = 0.2 * torch.rand(1, 3, *size, device="cuda"), their_network(checkout, size).cuda().eval()

    def call(network: Callable, reduced: bool) -> torch.Tensor:
        with torch.autocast("cuda", torch.bfloat16, enabled=reduced, cache_enabled=False):
            return network(captures)

    compiled, exact = torch.compile(module), call(module, False)
    rivals = {
        "authors": partial(call, theirs, False),
        "float32": partial(call, module, False),
        "bfloat16": partial(call, module, True),
        "bfloat16, CUDA graph": graphed(partial(call, module, True)),
    }
    report(f"{name}, {size[0]}x{size[1]}", race(rivals, 30))
    rivals = {"authors": rivals["authors"], "bfloat16, torch.compile": partial(call, compiled, True)}
    report("Compiled", race(rivals, 30))
    agreement = [float(psnr(call(one, True), exact)) for one in (module, compiled)]
    print("  bfloat16 and compiled agree with float32 to {:.0f} and {:.0f} dB".format(*agreement))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("authors", type=Path)
    parser.add_argument("--lite", type=Path, nargs=2, metavar=("MODEL", "CAPTURE"))
    parser.add_argument("--device", default="auto")
    parser.add_argument("--keep-memory", action="store_true", help="set glibc's allocator as the command line does")
    parser.add_argument("--no-training", action="store_true")
    options = parser.parse_args()
    device = choose_device(options.device)
    if options.keep_memory:
        keep_freed_memory()
    print(describe_machine(device))
    inference(options.authors, device)
    if options.lite:
        lite(options.authors, device, *options.lite)
    if not options.no_training:
        training(options.authors, device)
    if device.type == "cuda" and options.lite:
        model = lensnet.load(options.lite[0], device="cuda")
        launches(options.authors, model.method, model.module, model.framing.capture_size)
    if device.type == "cuda":
        launches(options.authors, "lensnet", LensNet(SIZE).cuda().eval(), SIZE)


if __name__ == "__main__":
    main()
