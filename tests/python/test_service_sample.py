"""The FastAPI sample, as a process on loopback that a real client calls."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

for package in "fastapi", "uvicorn", "onnxscript":
    pytest.importorskip(package)
httpx, torch, transformers = map(pytest.importorskip, ["httpx", "torch", "transformers"])

SAMPLE = Path(__file__).parents[2] / "samples/serve_embeddings.py"
QUERY = "How many people live in Berlin?"
TEXTS = ["Bake the bread for half an hour.", "Berlin has 3.7 million inhabitants.", "Cats sleep a lot."]


@pytest.fixture(scope="module")
def reranker(tmp_path_factory):
    """A folder with the model exported from its weights, since mirrors of the hub may lack its ONNX file."""
    folder, name = tmp_path_factory.mktemp("reranker"), "cross-encoder/ms-marco-MiniLM-L6-v2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.save_pretrained(folder)
    example = dict(tokenizer(TEXTS, TEXTS, padding=True, return_tensors="pt"))
    (folder / "onnx").mkdir()
    torch.onnx.export(
        transformers.AutoModelForSequenceClassification.from_pretrained(name).eval(),
        f=folder / "onnx/model.onnx",
        kwargs=example,
        dynamic_shapes={name: {0: "batch", 1: "tokens"} for name in example},
    )
    return folder


@pytest.fixture(scope="module")
def client(reranker):
    command = [sys.executable, SAMPLE, "--port", "0", "--reranker", reranker]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            log = ""
            while not (address := re.search(r"http://127\.0\.0\.1:\d+", log)):
                line = server.stderr.readline()
                assert line, log
                log += line
            with httpx.Client(base_url=address[0], timeout=120, trust_env=False) as client:
                yield client
        finally:
            server.terminate()


def post(client, path, **request):
    return client.post(path, json=request).raise_for_status().json()


def test_both_models_find_the_answer(client):
    query, *texts = np.array(post(client, "/embed", texts=[QUERY, *TEXTS]))
    assert np.argmax(texts @ query) == 1 and np.linalg.norm(query) == pytest.approx(1)
    best, *others = post(client, "/rerank", query=QUERY, texts=TEXTS)
    assert best["index"] == 1 and all(best["score"] > 0 > other["score"] for other in others)


def test_many_clients_get_the_bits_of_a_lone_one(client):
    def embed(text):
        return post(client, "/embed", texts=[text])

    alone = [embed(text) for text in TEXTS]
    before = client.get("/stats").json()["models"][0]["runs"]
    with ThreadPoolExecutor(16) as clients:
        assert list(clients.map(embed, TEXTS * 16)) == alone * 16
    assert client.get("/stats").json()["models"][0]["runs"] == before + 48


def test_a_bad_request_is_refused(client):
    assert client.post("/embed", json={"texts": []}).status_code == 422
