"""Several callers share two models on one engine, and small runs overtake the large ones."""

from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np

import actorflow


def load_square(engine: actorflow.Engine) -> actorflow.Model:
    """Stands in for `engine.load("model.onnx")`."""
    graph = actorflow.GraphBuilder()
    x = graph.input("x", "float32", [None, None])
    graph.output("y", graph.op("MatMul", [x, x]))
    return engine.load(graph)


def main() -> None:
    engine = actorflow.Engine()
    large, small = load_square(engine), load_square(engine)
    queued = [large.submit({"x": np.ones((1024, 1024), np.float32)}) for _ in range(8)]
    with ThreadPoolExecutor(4) as callers:
        results = list(callers.map(small.run, [{"x": np.eye(16, dtype=np.float32)}] * 4))
    pending = sum(not run.done() for run in queued)
    print(f"{len(results)} small runs ended with {pending} large ones still to go.")
    wait(queued)


if __name__ == "__main__":
    main()
