"""Stock architectures through `from_torch` against PyTorch, in training and in evaluation."""

import copy
import sys
from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from ..report import Cell, Table
from . import Options

if TYPE_CHECKING:
    import torch

    from ..models.architectures import Architecture, Batch

# A gradient's limit leaves room for a ReLU that rounding flips.
LIMITS = {
    "loss": 1e-4,
    "gradient": 1e-2,
    "gradient on 2 ranks": 1e-2,
    "statistics": 1e-4,
    "eval loss": 1e-4,
    "exported output": 1e-4,
}


def forward(architecture: "Architecture", module: "torch.nn.Module", batch: "Batch") -> list["torch.Tensor"]:
    """The loss, and the first output that is not the loss."""
    import torch

    result = module(**inputs_of(architecture, batch))
    outputs = torch.utils._pytree.tree_leaves(result)
    return (
        outputs[:2]
        if architecture.has_loss
        else [torch.nn.functional.cross_entropy(outputs[0], batch["labels"]), outputs[0]]
    )


def inputs_of(architecture: "Architecture", batch: "Batch") -> "Batch":
    return {name: tensor for name, tensor in batch.items() if architecture.has_loss or name != "labels"}


def error(got: list[ArrayLike], wanted: list["torch.Tensor"]) -> float:
    ours = np.concatenate([np.ravel(one) for one in got]).astype(float)
    theirs = np.concatenate([one.detach().numpy().ravel() for one in wanted]).astype(float)
    return float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))


def gradient_error(moments: Mapping[str, ArrayLike], gradients: "Batch") -> float:
    return error([moments[f"{key}::momentum_buffer"] for key in gradients], [*gradients.values()])


def compare(name: str, table: Table) -> dict[str, float]:
    """Relative L2 errors, at batch sizes that `from_torch` has not seen."""
    import torch

    import actorflow

    from ..models.architectures import ARCHITECTURES

    torch.manual_seed(0)
    architecture = ARCHITECTURES[name]
    module, example = architecture.build(), inputs_of(architecture, architecture.draw(2))
    model = actorflow.from_torch(module, example, open_axes=architecture.open_axes)
    # After one step, SGD's momentum is the gradient itself.
    new_trainer = partial(
        actorflow.Trainer,
        model,
        loss="model" if architecture.has_loss else "cross-entropy",
        optimizer="sgd",
        momentum=0.5,
        verbose=False,
    )
    trainer = new_trainer()
    # In float64, so that only the engine's own rounding counts.
    twin, batch = copy.deepcopy(module).double().train(), architecture.draw(5)
    widened = {key: one.double() if one.is_floating_point() else one for key, one in batch.items()}
    (loss := forward(architecture, twin, widened)[0]).backward()
    errors = {"loss": error([trainer.step(batch).loss], [loss])}
    weights = trainer.weights()
    gradients = {key: one.grad for key, one in twin.named_parameters() if one.grad is not None}
    errors["gradient"] = gradient_error(trainer.optimizer_state(), gradients)
    if statistics := {key: one for key, one in twin.named_buffers() if "running_" in key}:
        errors["statistics"] = error([weights[key] for key in statistics], [*statistics.values()])
    else:  # Each rank has batch statistics of its own.
        try:
            (split := new_trainer(ranks=2)).step(batch)
            errors["gradient on 2 ranks"] = gradient_error(split.optimizer_state(), gradients)
        except actorflow.Unsupported as refusal:
            table.note(f"{name} is refused on 2 ranks: {refusal}")

    trainer.load_into(module)
    batch = architecture.draw(1)
    loss, output = forward(architecture, module.eval(), batch)
    errors["eval loss"] = error([trainer.evaluate(batch).loss], [loss]) if loss > 0 else 0
    outputs = actorflow.Engine().load(trainer.to_onnx()).run(inputs_of(architecture, batch))
    errors["exported output"] = error([list(outputs.values())[architecture.has_loss]], [output])
    return errors


def run(options: Options) -> Iterator[Table]:
    import actorflow

    from ..models.architectures import ARCHITECTURES

    table = Table("Architectures through from_torch: relative errors against PyTorch")
    for name in ARCHITECTURES:
        if options.models and name not in options.models:
            continue
        print(f"bench: architectures: {name}", file=sys.stderr, flush=True)
        try:
            errors = compare(name, table)
        except actorflow.Unsupported as refusal:
            table.note(f"{name} is refused: {refusal}")
            continue
        cells: dict[str, Cell] = {column: f"{value:.0e}" for column, value in errors.items()}
        table.rows[name] = cells
        for column, value in errors.items():
            if not value <= LIMITS[column]:
                table.note(f"{name}: the {column} is past its limit of {LIMITS[column]:g}", is_fault=True)
    yield table
