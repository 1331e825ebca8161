import numpy as np
import pytest
import random_quantized

import actorflow


@pytest.mark.parametrize("seed", range(150))
def test_a_quantised_graph_gives_what_its_nodes_give_one_at_a_time(seed):
    random_quantized.check(seed)


def test_training_through_a_quantisation_is_refused_unless_the_weights_before_it_are_frozen():
    graph = actorflow.GraphBuilder()
    first, last = (
        graph.constant(np.full((4, 4), value, "f4"), name) for value, name in ((1, "first"), (2, "last"))
    )
    scale = graph.constant(np.float32(0.125))
    integers = graph.op(
        "QuantizeLinear", [graph.op("MatMul", [graph.input("x", "f4", [None, 4]), first]), scale]
    )
    graph.output("y", graph.op("MatMul", [graph.op("DequantizeLinear", [integers, scale]), last]))
    batch = {"x": np.ones((2, 4), "f4"), "labels": np.ones((2, 4), "f4")}
    with pytest.raises(actorflow.Unsupported, match="QuantizeLinear has no gradient"):
        actorflow.Trainer(graph.to_onnx(), loss="mse").step(batch)

    trainer = actorflow.Trainer(graph.to_onnx(), loss="mse", freeze=["first"])
    assert trainer.step(batch).loss > trainer.step(batch).loss


@pytest.mark.parametrize("interior", [False, True])
@pytest.mark.parametrize("seed", range(40))
def test_a_dump_holds_the_models_own_values_under_each_name(tmp_path, seed, interior):
    g, outputs = random_quantized.random_graph(seed)
    inputs, constants = ({name: g.values[name] for name in names} for names in (g.inputs, g.constants))
    model = random_quantized.ENGINES[1].load(
        random_quantized.to_onnx(g.nodes, inputs, outputs, constants),
        dump=actorflow.DumpOptions(tmp_path, synchronous=True, interior=interior),
    )
    model.run(inputs)
    if "winograd" in str(model.explain()):
        pytest.skip("its transforms round")
    tensors = actorflow.open_dump(tmp_path)[0, 0]
    assert all(name in tensors for name in inputs)
    for name in filter(tensors.__contains__, g.values):
        np.testing.assert_array_equal(tensors[name], g.values[name], name)
