"""The keywords that say what a trainer computes, and on which ranks."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

from . import _native
from .dumping import Path, as_list
from .engine import ModelOptions, native_model_options

FaultKind = Literal["slow", "kill", "corrupt"]
Cluster = Path | Mapping[str, Any]
"""A cluster file, or its contents."""
Stack = Path | Mapping[str, Any]
"""A stack file, or its contents."""


@dataclass(frozen=True)
class Fault:
    """A fault to rehearse. A slow rank with no step is slow at every one."""

    kind: FaultKind
    rank: int
    step: int | None = None
    seconds: float = 0


class TrainOptions(ModelOptions, total=False):
    """The keywords of `Trainer`, which are the flags of `actorflow train`."""

    loss: Literal["cross-entropy", "mse", "bce", "model"]
    ignore_label: int
    label_smoothing: float
    freeze: str | Sequence[str]
    train_only: str | Sequence[str]
    batch_norm: Literal["per-rank", "sync", "frozen"]
    as_is: bool
    layers: str

    optimizer: Literal["sgd", "adamw"]
    lr: float
    momentum: float
    beta1: float
    beta2: float
    epsilon: float
    weight_decay: float
    no_decay: str | Sequence[str]
    lr_scale: dict[str, float]
    clip_norm: float
    warmup_steps: int
    schedule: Literal["constant", "cosine", "linear"]
    min_lr: float
    total_steps: int
    loss_scale: float
    loss_scale_patience: int

    ranks: int
    tensor: int
    pipeline: int
    interleave: int
    context: int
    experts: int
    sequence_parallel: bool
    micro_batch: int
    shard_optimizer: bool
    shard_gradients: bool
    fsdp: bool
    recompute: bool
    recompute_selective: bool
    devices_per_host: int
    bucket_bytes: int
    own_batches: bool
    checkpoint_file_bytes: int
    cluster: Cluster
    stack: Stack

    faults: Iterable[Fault]
    check_replicas: bool
    timeout: float
    verbose: bool


def native_cluster(cluster: Cluster, stack: Stack | None = None) -> _native.Cluster:
    if isinstance(cluster, Mapping):
        native = _native.Cluster.parse(json.dumps(dict(cluster)))
    else:
        native = _native.Cluster.read(cluster)
    if isinstance(stack, Mapping):
        native.parse_stack(json.dumps(dict(stack)))
    elif stack is not None:
        native.read_stack(stack)
    return native


def native_train_options(options: TrainOptions) -> _native.TrainerOptions:
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    if unknown := given.keys() - TrainOptions.__annotations__:
        raise TypeError(
            f"'{min(unknown)}' is not an option; those are {', '.join(TrainOptions.__annotations__)}"
        )
    native = _native.TrainerOptions()
    shared: Any = {name: given.pop(name) for name in ModelOptions.__annotations__ if name in given}
    native.model = native_model_options(shared)
    native.set_batch_norm(given.pop("batch_norm", "per-rank"))
    if "cluster" in given:
        given["cluster"] = native_cluster(given["cluster"], given.pop("stack", None))
    elif "stack" in given:
        raise TypeError("the option 'stack' needs a cluster to run on")
    for fault in given.pop("faults", ()):
        if fault.kind not in get_args(FaultKind):
            raise TypeError(f"a fault is one of {', '.join(get_args(FaultKind))}, not {fault.kind!r}")
        native.add_fault(get_args(FaultKind).index(fault.kind), fault.rank, fault.step, fault.seconds)
    for name, value in given.items():
        try:
            if name in native.keywords:
                native.set(name, as_list(value) if name in ("freeze", "train_only", "no_decay") else value)
            else:
                setattr(native, name, value)
        except TypeError:
            raise TypeError(f"the option '{name}' cannot be {value!r}") from None
    return native
