"""The whole gradient, and the losses of the first steps, against PyTorch's from the same weights and data."""

import sys
from collections.abc import Iterator

import numpy as np

from ..report import Cell, Table
from . import Options

BATCH = 16
STEPS = 10
LEARNING_RATE = 1e-4
# The real ResNet-18 is chaotic: a rounding error flips a ReLU or a maximum, in PyTorch as well.
GRADIENT_LIMITS = {"mlp": 1e-4, "gpt": 1e-4, "minilm": 1e-4, "resnet18-smooth": 1e-4, "resnet18": 2e-2}
LOSS_LIMIT = 1e-3
GRADIENT, LOSSES = "gradient (relative L2 error)", f"{STEPS} losses (worst relative error)"


def compare(name: str) -> dict[str, float]:
    import torch

    import actorflow

    from ..models.trainable import inputs_of, task_named

    task = task_named(name)
    batches = [task.draw(BATCH) for _ in range(STEPS)]
    model = actorflow.from_torch(task.module, inputs_of(batches[0]))

    # After one step, SGD's momentum is the gradient itself.
    probe = actorflow.Trainer(model, optimizer="sgd", momentum=0.5, verbose=False)
    probe.step(batches[0])
    moments = probe.optimizer_state()
    del probe
    losses = actorflow.Trainer(model, lr=LEARNING_RATE, verbose=False).fit(batches).losses

    optimizer = torch.optim.AdamW(task.module.parameters(), LEARNING_RATE)
    expected_losses, squares = [], np.zeros(2)
    for batch in batches:
        optimizer.zero_grad()
        (loss := task.loss(batch)).backward()
        for key, parameter in task.module.named_parameters() if batch is batches[0] else ():
            expected = parameter.grad.double().numpy()
            squares += np.sum((moments[f"{key}::momentum_buffer"] - expected) ** 2), np.sum(expected**2)
        optimizer.step()
        expected_losses.append(float(loss.detach()))
    return {
        GRADIENT: float(np.sqrt(squares[0] / squares[1])),
        LOSSES: float(np.max(np.abs(np.divide(losses, expected_losses) - 1))),
    }


def run(options: Options) -> Iterator[Table]:
    table = Table("Agreement with PyTorch in training")
    for name, limit in GRADIENT_LIMITS.items():
        if options.models and name not in options.models:
            continue
        print(f"bench: gradients: {name}", file=sys.stderr, flush=True)
        errors = compare(name)
        cells: dict[str, Cell] = {column: f"{error:.1e}" for column, error in errors.items()}
        table.rows[name] = cells
        if not errors[GRADIENT] <= limit:
            table.note(f"{name}: the gradient is past its limit of {limit:g}", is_fault=True)
        if name != "resnet18" and not errors[LOSSES] <= LOSS_LIMIT:
            table.note(f"{name}: a loss is past its limit of {LOSS_LIMIT:g}", is_fault=True)
    yield table
