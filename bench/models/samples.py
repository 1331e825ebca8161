"""Real photographs and sentences that ship inside installed packages, to calibrate and check models on."""

import re
from importlib import resources

import numpy as np
import skimage.data
import torch
import transformers
from sklearn.datasets import load_sample_images

from ..engines import Arrays
from .vision import crops

PHOTOGRAPHS = ("astronaut", "chelsea", "coffee", "rocket")
LEAST_WORDS = 25


def photographs(count: int, size: int, name: str = "image") -> list[Arrays]:
    """Batches of one. They differ from call to call, by PyTorch's seed."""
    images = [*load_sample_images().images, *(getattr(skimage.data, title)() for title in PHOTOGRAPHS)]
    return [{name: crop.numpy()} for crop in crops(images, count, size).split(1)]


def paragraphs(count: int) -> list[str]:
    """Prose from the descriptions of scikit-learn's data sets."""
    files = sorted(resources.files("sklearn.datasets.descr").iterdir(), key=str)
    text = "\n\n".join(file.read_text() for file in files if file.name.endswith(".rst"))
    blocks = [block.split() for block in text.split("\n\n") if re.match(r"[A-Z][a-z]", block)]
    prose = [" ".join(words) for words in blocks if len(words) >= LEAST_WORDS]
    return [prose[index] for index in torch.randperm(len(prose))[:count]]


def sentences(count: int, repository: str, length: int = 128) -> list[Arrays]:
    """An encoder's inputs, in batches of one that need no padding."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    texts = (" ".join(paragraphs(length // LEAST_WORDS + 1)) for _ in range(count))
    encoded = (tokenizer([text], max_length=length, truncation=True) for text in texts)
    return [{name: np.array(ids, np.int64) for name, ids in one.items()} for one in encoded]
