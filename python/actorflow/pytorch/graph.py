"""One mode of a module as an ONNX graph, which does not hold the module's tensors yet."""

import ast
from collections.abc import Collection, Iterable, Iterator, Mapping

import onnx
import torch
from onnxscript import ir

from ..errors import Error
from .call import Call
from .errors import quietly, short_errors
from .lowering import LOWERINGS
from .state import STEP_COUNTER, first_names
from .tracing import NEW_VALUE, Traced

Axes = Mapping[str, list[int]]
"""The open axes of each input."""
PREFIX = "module."
PORT = "port~"
"""In front of an input's or an output's name, this keeps it apart from the exporter's own names."""
OWN_DOMAIN = "actorflow"
MODULE_KEY = "actorflow.module"
SCOPES_KEY = "pkg.torch.onnx.name_scopes"
STEERING = ("StopGradient", "StraightThrough")


class Exporter:
    """Exports a call in the mode that its module is in. Modes that compute the same are translated once."""

    def __init__(self, call: Call, axes: Axes) -> None:
        self.call, self.axes = call, axes
        self.translations: dict[str, bytes] = {}

    def graph(self, changed: Collection[str], trains: bool) -> onnx.ModelProto:
        """`changed` are the tensors that `forward` writes. A graph that does not train is plain ONNX."""
        output_names: list[str] = []
        with short_errors(trains), quietly():
            program = self._trace(Traced(self.call, changed, output_names))
            if (key := _listing(program, output_names)) not in self.translations:
                self.translations[key] = self._translate(program, output_names)
        model = onnx.load_from_string(self.translations[key])
        _finish(model, self.call.module, self.axes, trains)
        return model

    def _trace(self, traced: Traced) -> torch.export.ExportedProgram:
        inputs = self.call.inputs
        return torch.export.export(
            traced,
            tuple(inputs.values()),
            dynamic_shapes=(
                tuple(dict.fromkeys(self.axes[name], torch.export.Dim.DYNAMIC) for name in inputs),
            ),
            strict=False,
            prefer_deferred_runtime_asserts_over_guards=True,
        )

    def _translate(self, program: torch.export.ExportedProgram, output_names: list[str]) -> bytes:
        # These join the exporter's own table, since a pass of their own would trace the module once more.
        decompose = program.run_decompositions
        program.run_decompositions = lambda table: decompose(table | LOWERINGS)
        # The optimiser would merge equal parameters, and fold others under new names.
        model = torch.onnx.export(
            program,
            input_names=[PORT + name for name in self.call.inputs],
            output_names=[PORT + name for name in output_names],
            optimize=False,
            verbose=False,
        ).model
        for name in first_names(self.call.module):
            model.graph.initializers.pop(PREFIX + name, None)
        return bytes(ir.to_proto(model).SerializeToString())


def _listing(program: torch.export.ExportedProgram, output_names: list[str]) -> str:
    code = [part.code for part in program.graph_module.modules()]
    return repr((code, output_names, [constant.tolist() for constant in program.constants.values()]))


def _finish(model: onnx.ModelProto, module: torch.nn.Module, axes: Axes, trains: bool) -> None:
    graph = model.graph
    _use_own_names(graph, first_names(module))
    _name_open_axes(graph, axes)
    _use_onnx_batch_norms(graph)
    _drop_steering(graph, {name for name, _ in module.named_parameters() if trains})
    _bypass_identities(graph)
    new_values = [entry.name for entry in graph.output if entry.name.startswith(NEW_VALUE)]
    del graph.output[len(graph.output) - len(new_values) :]
    if trains:
        _assign(graph, [name.removeprefix(NEW_VALUE) for name in new_values])
    _prune(graph)
    domains = {node.domain for node in _all_nodes(graph)} | {function.domain for function in model.functions}
    _keep(model.opset_import, [entry for entry in model.opset_import if entry.domain == ""][:1])
    model.opset_import.extend(onnx.helper.make_opsetid(domain, 1) for domain in sorted(domains - {""}))


def names_read(graph: onnx.GraphProto) -> set[str]:
    return {name for node in graph.node for name in _inputs(node)} | {entry.name for entry in graph.output}


def _all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _all_nodes(attribute.g)


def _inputs(node: onnx.NodeProto) -> set[str]:
    return set(node.input).union(*(names_read(one.g) for one in node.attribute if one.HasField("g")))


def _keep(field: list[object], kept: Iterable[object]) -> None:
    kept = list(kept)
    del field[:]
    field.extend(kept)


def _use_own_names(graph: onnx.GraphProto, first: Mapping[str, str]) -> None:
    """Each tensor takes its first name in the state dictionary, so a tied one is stored once."""
    names = {PREFIX + name: stored for name, stored in first.items()}
    names |= {entry.name: entry.name.removeprefix(PORT) for entry in (*graph.input, *graph.output)}
    taken = {*first, *names.values()}
    names |= {name: f"{name}~value" for node in _all_nodes(graph) for name in node.output if name in taken}
    _rename(graph, names)


def _rename(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    for entry in (*graph.input, *graph.value_info, *graph.output):
        entry.name = names.get(entry.name, entry.name)
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        _keep_only_module_path(node)
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _rename(attribute.g, names)
    graph.ClearField("metadata_props")


def _keep_only_module_path(node: onnx.NodeProto) -> None:
    """The rest of its metadata has stack traces, with the paths of the exporting machine."""
    scopes = [ast.literal_eval(entry.value) for entry in node.metadata_props if entry.key == SCOPES_KEY]
    node.ClearField("metadata_props")
    if scopes:
        # The last scope is the operation itself.
        path = scopes[0][-2] if len(scopes[0]) > 1 else ""
        node.metadata_props.add(key=MODULE_KEY, value=path[len(PREFIX) :] if path.startswith(PREFIX) else "")


def _name_open_axes(graph: onnx.GraphProto, axes: Axes) -> None:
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


def _use_onnx_batch_norms(graph: onnx.GraphProto) -> None:
    for node in _all_nodes(graph):
        if (node.domain, node.op_type) == (OWN_DOMAIN, "BatchNormalization"):
            node.domain = ""
            node.attribute.append(onnx.helper.make_attribute("training_mode", 1))
            node.output.extend([f"{node.output[0]}~mean", f"{node.output[0]}~variance"])


def _drop_steering(graph: onnx.GraphProto, parameters: set[str]) -> None:
    """Keeps only the nodes that steer a gradient which could reach one of the parameters."""
    varying = set(parameters)
    for node in _all_nodes(graph):
        if node.op_type in STEERING and varying.isdisjoint(node.input):
            node.op_type, node.domain = "Identity", ""
            del node.input[1:]
        elif node.op_type not in ("StopGradient", "Shape", "Size") and not varying.isdisjoint(_inputs(node)):
            varying.update(node.output)


def _bypass_identities(graph: onnx.GraphProto) -> None:
    """The engine moves a batch norm's statistics only where it reads them directly."""
    outputs, sources = {entry.name for entry in graph.output}, dict[str, str]()
    for node in _all_nodes(graph):
        node.input[:] = [sources.get(name, name) for name in node.input]
        if node.op_type == "Identity" and node.output[0] not in outputs:
            sources[node.output[0]] = node.input[0]


def _needed(graph: onnx.GraphProto, names: Iterable[str] = ()) -> set[str]:
    needed = {*names, *(entry.name for entry in graph.output)}
    for node in reversed(graph.node):
        if node.op_type == "Assign" or not needed.isdisjoint(node.output):
            needed.update(_inputs(node), node.output)
    return needed - {""}


def _assign(graph: onnx.GraphProto, changed: list[str]) -> None:
    needed = _needed(graph, (NEW_VALUE + name for name in changed if not name.endswith(STEP_COUNTER)))
    for name in changed:
        if name in needed or not name.endswith(STEP_COUNTER):
            inputs, assigned = [name, NEW_VALUE + name], f"{name}/Assign"
            graph.node.append(
                onnx.helper.make_node("Assign", inputs, [assigned], assigned, domain=OWN_DOMAIN)
            )


def _prune(graph: onnx.GraphProto) -> None:
    needed = _needed(graph)
    _keep(graph.node, (node for node in graph.node if not needed.isdisjoint(node.output)))
    _keep(graph.initializer, (tensor for tensor in graph.initializer if tensor.name in needed))
    _keep(graph.value_info, (entry for entry in graph.value_info if entry.name in needed))
