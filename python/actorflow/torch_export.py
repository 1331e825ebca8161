"""From a PyTorch module to an ONNX file that trains as the module does."""

import contextlib
import json
import logging
import pathlib
import warnings
from collections.abc import Iterator, Mapping, Sequence

import onnx
import torch

from .errors import Error, Unsupported
from .torch_tracing import Traced

OpenAxes = int | Sequence[int] | Mapping[str, int | Sequence[int]]
PREFIX = "module."
MAX_INLINE_BYTES = 1800 << 20


def export(module: torch.nn.Module, example: object, open_axes: OpenAxes) -> onnx.ModelProto:
    output_names: list[str] = []
    traced = Traced(module, example, output_names)
    inputs = {name: _traceable(name, traced.arguments[name]) for name in traced.input_names}
    axes = _axes_by_input(inputs, open_axes)
    with _in_training(module), torch.enable_grad(), _quietly():
        shapes = tuple(dict.fromkeys(axes[name], torch.export.Dim.DYNAMIC) for name in inputs)
        program = torch.export.export(
            traced,
            tuple(inputs.values()),
            dynamic_shapes=(shapes,),
            strict=False,
            prefer_deferred_runtime_asserts_over_guards=True,
        )
        statistics = _moving_statistics(program)
        # The optimiser would merge equal parameters, and fold others under new names.
        exported = torch.onnx.export(
            program, input_names=list(inputs), output_names=output_names, optimize=False, verbose=False
        )
    _refuse_other_state(exported.exported_program, statistics)
    model: onnx.ModelProto = exported.model_proto
    _switch_to_training(model.graph, statistics)
    _use_own_names(model.graph, module)
    _name_open_axes(model.graph, axes)
    stored = {tensor.name for tensor in model.graph.initializer}
    trained = [name for name, tensor in module.named_parameters() if tensor.requires_grad and name in stored]
    onnx.helper.set_model_props(
        model, {"actorflow.parameters": json.dumps(trained), "actorflow.mode": "training"}
    )
    return model


def save(model: onnx.ModelProto, path: pathlib.Path) -> None:
    is_large = sum(len(tensor.raw_data) for tensor in model.graph.initializer) > MAX_INLINE_BYTES
    beside = path.with_name(path.name + ".data")
    if is_large:
        beside.unlink(missing_ok=True)  # ONNX would append to it.
    onnx.save(model, path, format="protobuf", save_as_external_data=is_large, location=beside.name)


def _traceable(name: str, tensor: torch.Tensor) -> torch.Tensor:
    """Tracing takes a size of 1 for a constant, and one tensor that is given twice for one input."""
    if tensor.ndim == 0 or len(tensor) == 0:
        raise Error(f"the example's '{name}' needs one or more samples on axis 0")
    return torch.cat([tensor.detach()] * (2 if len(tensor) == 1 else 1))


def _axes_by_input(inputs: Mapping[str, torch.Tensor], given: OpenAxes) -> dict[str, list[int]]:
    if isinstance(given, Mapping) and (unknown := given.keys() - inputs.keys()):
        raise Error(f"open_axes names '{min(unknown)}', but the inputs are {list(inputs)}")
    axes = {}
    for name, tensor in inputs.items():
        listed = given.get(name, ()) if isinstance(given, Mapping) else given
        wanted = [listed] if isinstance(listed, int) else listed
        axes[name] = sorted({0, *(axis % tensor.ndim for axis in wanted if axis < tensor.ndim)})
    return axes


@contextlib.contextmanager
def _in_training(module: torch.nn.Module) -> Iterator[None]:
    """A module in training mode keeps the modes of its parts. One that is not is switched for a while."""
    modes = {part: part.training for part in module.modules()}
    try:
        if not module.training:
            module.train()
        yield
    finally:
        for part, mode in modes.items():
            part.training = mode


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of training mode, and of every optional package that it lacks."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)


def _moving_statistics(program: torch.export.ExportedProgram) -> set[str]:
    buffers = program.graph_signature.inputs_to_buffers
    return {
        buffers[statistic.name]
        for node in program.graph.nodes
        if node.target is torch.ops.aten.batch_norm.default and node.args[5]
        for statistic in node.args[3:5]
        if statistic is not None and statistic.name in buffers
    }


def _refuse_other_state(program: torch.export.ExportedProgram, statistics: set[str]) -> None:
    for name in program.graph_signature.buffers_to_mutate.values():
        if name not in statistics and not name.endswith("num_batches_tracked"):
            raise Unsupported(f"the module changes its buffer '{name.removeprefix(PREFIX)}' as it runs")


def _switch_to_training(graph: onnx.GraphProto, statistics: set[str]) -> None:
    """The exporter writes batch normalisation, and the dropout inside attention, in inference mode."""
    flag = "dropout_is_on"
    for node in graph.node:
        if node.op_type == "BatchNormalization" and node.input[3] in statistics:
            kept = [attribute for attribute in node.attribute if attribute.name != "training_mode"]
            node.ClearField("attribute")
            node.attribute.extend([*kept, onnx.helper.make_attribute("training_mode", 1)])
            node.output[1:] = [f"{node.name}/new_mean", f"{node.name}/new_var"]
        if node.op_type == "Dropout" and not any(node.input[2:]):
            node.input[2:] = [flag]
    if any(flag in node.input for node in graph.node):
        graph.initializer.append(onnx.helper.make_tensor(flag, onnx.TensorProto.BOOL, [], [True]))


def _use_own_names(graph: onnx.GraphProto, module: torch.nn.Module) -> None:
    """Each tensor takes its first name in the state dictionary, so a tied one is stored once."""
    first: dict[int, str] = {}
    tensors = *module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)
    names = {PREFIX + name: first.setdefault(id(tensor), name) for name, tensor in tensors}
    taken = set(first.values())
    outputs = (name for node in graph.node for name in node.output)
    names |= {name: f"{name}~value" for name in outputs if name in taken}
    _rename(graph, names)
    seen = set()
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name in seen:
            del graph.initializer[index]
        else:
            seen.add(graph.initializer[index].name)


def _rename(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    for entry in (*graph.initializer, *graph.value_info, *graph.output):
        entry.name = names.get(entry.name, entry.name)
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        node.ClearField("metadata_props")  # Stack traces, with the paths of the exporting machine.
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _rename(attribute.g, names)
    graph.ClearField("metadata_props")


def _name_open_axes(graph: onnx.GraphProto, axes: Mapping[str, list[int]]) -> None:
    names: dict[str, str] = {}
    for entry in graph.input:
        for axis in axes[entry.name]:
            size = entry.type.tensor_type.shape.dim[axis]
            if not size.dim_param:
                raise Error(f"the module works only where axis {axis} of '{entry.name}' is {size.dim_value}")
            names.setdefault(size.dim_param, "batch" if axis == 0 else f"{entry.name}_{axis}")
    for entry in (*graph.input, *graph.output, *graph.value_info):
        for size in entry.type.tensor_type.shape.dim:
            if size.dim_param in names:
                size.dim_param = names[size.dim_param]
