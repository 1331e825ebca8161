"""One process of a timed training job: a rank of PyTorch, or all of actorflow. Prints what it measured."""

import json
import re
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from .engines import CORES, OURS

WARM_UP = 2
Step = Callable[[], float]


def our_step(folder: Path, ranks: int) -> Step:
    import actorflow

    trainer = actorflow.Trainer(folder / "model.onnx", actorflow.Engine(CORES), ranks=ranks, verbose=False)
    batch = dict(np.load(folder / "batch.npz"))
    return lambda: trainer.step(batch).loss


def pytorch_step(folder: Path, ranks: int, rank: int, name: str) -> Step:
    import torch

    from .models.trainable import task_named

    torch.set_num_threads(max(1, CORES // ranks))
    task = task_named(name)
    module = task.module
    if ranks > 1:
        meeting = (folder / f"meeting-{ranks}").as_uri()
        torch.distributed.init_process_group("gloo", meeting, world_size=ranks, rank=rank)
        module = torch.nn.parallel.DistributedDataParallel(module)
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


def main(engine: str, name: str, folder: Path, ranks: int, rank: int, steps: int) -> None:
    step = our_step(folder, ranks) if engine == OURS else pytorch_step(folder, ranks, rank, name)
    losses, ends = [], []
    for _ in range(WARM_UP + steps):
        losses.append(step())
        ends.append(time.monotonic())
    memory = peak_mib()
    step()  # So that no rank leaves before all have measured their share of memory.
    step_ms = statistics.median(np.diff(ends[WARM_UP - 1 :])) * 1e3
    print(json.dumps({"first_step": ends[0], "step_ms": step_ms, "memory": memory, "loss": losses[0]}))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]), int(sys.argv[4]), int(sys.argv[5]), int(sys.argv[6]))
