"""The exporters' module paths, from the file to the reports."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import actorflow

WIDTH = 8


def scopes(path, operation):
    parts = path.split(".")
    return repr(["", *(".".join(parts[: end + 1]) for end in range(len(parts))), operation])


def stack(style, layers=3):
    """Residual MLPs, as the exporter that `style` names would write them."""
    nodes, weights, tip = [], {}, "x"

    def add(op, inputs, path):
        name = f"node_{op}_{len(nodes)}"
        if style == "torchscript":
            outer, index, *rest = path.split(".")
            name = "/".join(["", outer, f"{outer}.{index}", *rest, op])
        nodes.append(helper.make_node(op, inputs, [f"val_{len(nodes)}"], name))
        if style == "dynamo":
            nodes[-1].metadata_props.add(key="pkg.torch.onnx.name_scopes", value=scopes(path, name))
        return nodes[-1].output[0]

    def dense(x, path):
        name = f"{path}.weight" if style == "weights" else f"onnx::MatMul_{len(weights)}"
        weights[name] = np.random.default_rng(len(weights)).normal(0, 0.3, (WIDTH, WIDTH)).astype("f")
        return add("MatMul", [x, name], path)

    for layer in range(layers):
        path = f"layers.{layer}"
        hidden = add("Softmax", [dense(tip, f"{path}.mlp.up")], f"{path}.mlp")
        tip = add("Add", [tip, dense(hidden, f"{path}.mlp.down")], path)
    ports = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["n", WIDTH])] for name in ("x", tip)
    ]
    graph = helper.make_graph(
        nodes, "stack", *ports, [numpy_helper.from_array(w, n) for n, w in weights.items()]
    )
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10
    ).SerializeToString()


def modules(plan):
    return [node["module"] for node in plan.nodes if node["module"]]


@pytest.mark.parametrize("style", ["dynamo", "torchscript", "weights"])
def test_each_exporters_paths_are_read(engine, style):
    found = modules(engine.load(stack(style), disabled_passes=["propose-fusions"]).explain())
    assert found[:8] == [f"layers.{n}{part}" for n in "01" for part in (".mlp.up", ".mlp", ".mlp.down", "")]


def test_fused_nodes_and_conversions_keep_them(engine):
    plan = engine.load(stack("dynamo"), target="cube").explain()
    inner = [node for node in plan.nodes if node["name"].startswith(("node_", "val_"))]
    assert any(node["is_conversion"] for node in inner)
    assert all(node["module"].startswith("layers.") for node in inner)
    assert "layers.1.mlp.up" in str(plan)


def test_gradients_and_updates_keep_them(engine):
    trainer = actorflow.Trainer(stack("dynamo"), engine, loss="mse", ranks=2, tensor=2)
    plan = trainer.explain().nodes
    gradients = [node for node in plan if node["name"].startswith("Gradients/node_")]
    updates = [
        node for node in plan if node["op"] in ("Parameter", "AdamW", "SGD") and "onnx::" in node["name"]
    ]
    assert len(gradients) >= 9 and len(updates) >= 12
    assert all(node["module"].startswith("layers.") for node in gradients + updates)


def test_an_error_names_the_module(engine):
    model = onnx.load_from_string(stack("dynamo"))
    model.graph.node[5].attribute.append(helper.make_attribute("axis", 7))
    with pytest.raises(actorflow.Error, match=r"node 'node_Softmax_5' \(Softmax\) in layers\.1\.mlp\b"):
        engine.load(model.SerializeToString())


def test_explain_takes_a_module(engine):
    text = engine.load(stack("dynamo")).explain_node("layers.1")
    assert "node_MatMul_4" in text and "node_Softmax_5" in text and "node_MatMul_0" not in text


def test_pytorchs_placeholder_is_no_module(engine):
    model = onnx.load_from_string(stack("dynamo"))
    softmax = model.graph.node[1]
    softmax.metadata_props[0].value = repr(["_empty_nn_module_stack_from_metadata_hook", softmax.name])
    plan = engine.load(model.SerializeToString()).explain()
    assert [node["module"] for node in plan.nodes if node["name"] == softmax.name] == ["layers.0.mlp"]


def test_the_module_of_a_fused_member_selects_the_fused_node(tmp_path):
    graph = actorflow.GraphBuilder()
    x = graph.input("x", "float32", [64, 64])
    product = graph.op("MatMul", [x, graph.constant(np.ones((64, 64), "f"))], "/mlp/fc/MatMul")
    graph.output("y", graph.op("Relu", [product], "/mlp/act/Relu"))
    engine = actorflow.Engine(1)
    model = engine.load(graph)
    assert "mlp.act" not in modules(model.explain())
    assert model.explain_node("mlp.act") == model.explain_node("mlp.fc")

    engine.start_trace(tmp_path / "trace")
    model.run({"x": np.ones((64, 64), "f")})
    engine.stop_trace()
    report = actorflow.profile(tmp_path / "trace")
    whole = report.what_if("module:mlp.fc=2")["speedup"]
    assert report.what_if("module:mlp.act=2")["speedup"] == report.what_if("node:act=2")["speedup"] == whole
    with pytest.raises(actorflow.Error, match="no module"):
        report.what_if("module:mlp.norm=2")


def test_a_module_is_pinned(engine):
    plan = engine.load(
        stack("dynamo"), precision="fp16", fix_precision={"layers.*.mlp.up": "float32"}
    ).explain()
    types = {n["module"]: n["outputs"][0].split()[0] for n in plan.nodes if n["op"] == "MatMul"}
    assert {types[f"layers.{n}.mlp.up"] for n in "012"} == {"float32"}
    assert types["layers.0.mlp.down"] == "float16"
    with pytest.raises(actorflow.Error, match=r"layers\.7"):
        engine.load(stack("dynamo"), fix_precision={"layers.7": "float32"})


def test_from_torch_keeps_the_modules_own_paths(engine):
    torch = pytest.importorskip("torch")
    inner = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Softmax(-1))
    model = actorflow.from_torch(torch.nn.Sequential(inner, torch.nn.Linear(4, 2)), torch.ones(2, 4))
    assert modules(engine.load(model).explain()) == ["0.0", "0.1", "1"]
    assert b".py" not in model
