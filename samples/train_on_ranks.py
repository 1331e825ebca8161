"""Trains a small classifier on 4 ranks, to tell whether a point lies inside a circle."""

import numpy as np

import actorflow


def main() -> float:
    random = np.random.default_rng(0)
    graph = actorflow.GraphBuilder()

    def linear(x: actorflow.Wire, name: str, inputs: int, outputs: int) -> actorflow.Wire:
        weight = graph.constant(random.normal(0, 0.5, (inputs, outputs)).astype("f4"), f"{name}.weight")
        return graph.op("Gemm", [x, weight, graph.constant(np.zeros(outputs, "f4"), f"{name}.bias")], name)

    hidden = graph.op("Relu", [linear(graph.input("point", "float32", [None, 2]), "hidden", 2, 32)])
    graph.output("logits", linear(hidden, "out", 32, 2))

    points = random.normal(size=(1200, 2))
    labels = np.linalg.norm(points, axis=1) < 1.2
    trainer = actorflow.Trainer(graph, lr=0.02, ranks=4)
    trainer.fit({"point": points[:1000], "labels": labels[:1000]}, batch=64, epochs=10)
    accuracy = trainer.evaluate({"point": points[1000:], "labels": labels[1000:]}).accuracy or 0
    print(f"{accuracy:.1%} of the held-out points are right")
    return accuracy


if __name__ == "__main__":
    main()
