"""Pretrained float models with real samples to tune them on, and other samples to check the result."""

import os
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from ..engines import Arrays
from . import Model, get, samples
from .quantized import BERT, MINILM, add_checks

TUNING_SAMPLES, CHECKED_SAMPLES = 64, 32


def with_samples(name: str, draw: Callable[[int], list[Arrays]], model: Model) -> None:
    source = get(name)
    os.link(source.path, model.path)
    torch.manual_seed(1)
    batches = draw(TUNING_SAMPLES)
    arrays = {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}
    np.savez(model.samples_file, allow_pickle=False, **arrays)
    add_checks(model, source, draw(CHECKED_SAMPLES))


photographs = partial(samples.photographs, size=224)

TUNABLE: dict[str, Callable[[Model], None]] = {
    "resnet50-tunable": partial(with_samples, "resnet50-torchscript", photographs),
    "mobilenet_v2-tunable": partial(with_samples, "mobilenet_v2-pretrained", photographs),
    "minilm-tunable": partial(with_samples, "minilm-hub", partial(samples.sentences, repository=MINILM)),
    "bert-tunable": partial(with_samples, "bert-torchscript", partial(samples.sentences, repository=BERT)),
}
