"""One process of a timed training job: a rank of PyTorch, or all of actorflow. Prints what it measured."""

import json
import re
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .engines import CORES, OURS

if TYPE_CHECKING:
    import torch

WARM_UP = 2
Step = Callable[[], float]


def our_step(folder: Path, ranks: int, fsdp: bool) -> Step:
    import actorflow

    trainer = actorflow.Trainer(
        folder / "model.onnx", actorflow.Engine(CORES), ranks=ranks, fsdp=fsdp, verbose=False
    )
    batch = dict(np.load(folder / "batch.npz"))
    return lambda: trainer.step(batch).loss


def sharded(module: "torch.nn.Module") -> "torch.nn.Module":
    """With a unit for each block, as torchtitan has it."""
    import torch
    from torch.distributed.fsdp import fully_shard

    mesh = torch.distributed.init_device_mesh("cpu", (torch.distributed.get_world_size(),))
    for child in module.children():
        for block in child if isinstance(child, torch.nn.Sequential | torch.nn.ModuleList) else ():
            if any(True for _ in block.parameters()):
                fully_shard(block, mesh=mesh)
    return fully_shard(module, mesh=mesh)


def pytorch_step(folder: Path, ranks: int, rank: int, name: str, fsdp: bool) -> Step:
    import torch

    from .models.trainable import task_named

    torch.set_num_threads(max(1, CORES // ranks))
    task = task_named(name)
    module = task.module
    if ranks > 1:
        meeting = (folder / f"meeting-{ranks}-{fsdp}").as_uri()
        torch.distributed.init_process_group("gloo", meeting, world_size=ranks, rank=rank)
        module = sharded(module) if fsdp else torch.nn.parallel.DistributedDataParallel(module)
    optimizer = torch.optim.AdamW(module.parameters())
    share = {
        key: torch.from_numpy(array).chunk(ranks)[rank]
        for key, array in np.load(folder / "batch.npz").items()
    }

    def step() -> float:
        optimizer.zero_grad()
        loss = task.loss(share, module)
        loss.backward()
        optimizer.step()
        return float(loss.detach())

    return step


def peak_mib() -> float:
    """The peak of resident memory, with pages that processes share divided between them."""
    text = Path("/proc/self/status").read_text() + Path("/proc/self/smaps_rollup").read_text()
    peak, resident, share = (
        int(re.findall(rf"\n{key}:\s*(\d+)", text)[0]) for key in ("VmHWM", "Rss", "Pss")
    )
    return (peak - resident + share) / 1024


def main(engine: str, name: str, folder: Path, ranks: int, fsdp: bool, rank: int, steps: int) -> None:
    step = our_step(folder, ranks, fsdp) if engine == OURS else pytorch_step(folder, ranks, rank, name, fsdp)
    losses, ends = [], []
    for _ in range(WARM_UP + steps):
        losses.append(step())
        ends.append(time.monotonic())
    memory = peak_mib()
    step()  # So that no rank leaves before all have measured their share of memory.
    step_ms = statistics.median(np.diff(ends[WARM_UP - 1 :])) * 1e3
    print(json.dumps({"first_step": ends[0], "step_ms": step_ms, "memory": memory, "loss": losses[0]}))


if __name__ == "__main__":
    ranks, fsdp, rank, steps = map(int, sys.argv[4:])
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]), ranks, bool(fsdp), rank, steps)
