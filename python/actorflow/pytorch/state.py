"""What a module holds, and putting it back after it has run."""

import contextlib
import copy
from collections.abc import Iterator

import torch

Tensors = dict[str, torch.Tensor]
# Batch normalisation counts its steps here, and by default never reads the count.
STEP_COUNTER = "num_batches_tracked"


def named_tensors(module: torch.nn.Module) -> Tensors:
    """The parameters and the buffers. A tied one is there under each of its names."""
    parameters = module.named_parameters(remove_duplicate=False)
    return dict(parameters) | dict(module.named_buffers(remove_duplicate=False))


def first_names(module: torch.nn.Module) -> dict[str, str]:
    """For each tensor's name, the first name of that tensor, under which a file stores it."""
    first: dict[int, str] = {}
    return {name: first.setdefault(id(tensor), name) for name, tensor in named_tensors(module).items()}


def stored_tensors(module: torch.nn.Module) -> Tensors:
    tensors = named_tensors(module)
    return {name: tensors[name] for name in first_names(module).values()}


def trained_names(module: torch.nn.Module) -> list[str]:
    return [name for name, tensor in module.named_parameters() if tensor.requires_grad and tensor.numel()]


def put(module: torch.nn.Module, name: str, tensor: torch.Tensor) -> None:
    path, _, attribute = name.rpartition(".")
    owner = module.get_submodule(path)
    (owner._parameters if attribute in owner._parameters else owner._buffers)[attribute] = tensor


@contextlib.contextmanager
def attributes_restored(module: torch.nn.Module) -> Iterator[list[object]]:
    """Undoes what is done to the attributes of all parts, and to their lists and dictionaries.

    It yields what those hold.
    """
    tables = [vars(part) for part in module.modules()]
    containers = [value for table in tables for value in table.values() if isinstance(value, dict | list)]
    saved = [(container, copy.copy(container)) for container in tables + containers]
    try:
        yield [item for _, items in saved for item in (items.values() if isinstance(items, dict) else items)]
    finally:
        for container, items in saved:
            if isinstance(container, list):
                container[:] = items
            else:
                container.clear()
                container.update(items)


@contextlib.contextmanager
def restored(module: torch.nn.Module) -> Iterator[None]:
    """The same for its tensors too, which have copies of their memory meanwhile."""
    with attributes_restored(module) as held:
        tensors = {id(item): item for item in held if isinstance(item, torch.Tensor)}.values()
        saved = [(tensor, tensor.data, tensor.requires_grad) for tensor in tensors]
        try:
            for tensor, data, _ in saved:
                tensor.data = data.clone()
            yield
        finally:
            for tensor, data, requires_grad in saved:
                tensor.data = data
                if tensor.is_leaf:
                    tensor.requires_grad = requires_grad
