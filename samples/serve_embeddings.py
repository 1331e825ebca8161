"""A retrieval service: an embedder and a reranker on one engine, behind FastAPI.

    pip install fastapi uvicorn tokenizers huggingface_hub
    python samples/serve_embeddings.py --port 8000
    curl localhost:8000/embed --json '{"texts": ["a short query"]}'

It has no batching queue. Requests that are in flight together share their passes over the weights, and a
short one overtakes a long one.
"""

import argparse
import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import uvicorn
from fastapi import FastAPI, HTTPException
from huggingface_hub import hf_hub_download
from pydantic import BaseModel, Field
from tokenizers import Tokenizer

import actorflow

Texts = Annotated[list[str], Field(min_length=1, max_length=256)]
TIMEOUT_SECONDS = 30


class Encoder:
    """A BERT model and its tokenizer, from a folder or from a repository of the Hugging Face hub."""

    def __init__(self, engine: actorflow.Engine, source: str) -> None:
        def file(name: str) -> str:
            return f"{source}/{name}" if Path(source).is_dir() else str(hf_hub_download(source, name))

        self.model = engine.load(file("onnx/model.onnx"))
        self.tokenizer = Tokenizer.from_file(file("tokenizer.json"))
        self.tokenizer.enable_truncation(512)
        self.tokenizer.enable_padding()  # To the longest text of a request.

    async def run(self, texts: Sequence[str | tuple[str, str]], priority: int) -> tuple[Any, Any]:
        """The model's first output, and the mask of the real tokens."""
        encoded = await self.tokenizer.async_encode_batch(texts)
        fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
        inputs = {
            name: np.array([getattr(text, field) for text in encoded]) for name, field in fields.items()
        }
        try:
            run = self.model.submit(inputs, priority=priority, timeout=TIMEOUT_SECONDS, wait=False)
            outputs = await asyncio.wrap_future(run)
        except (actorflow.Busy, actorflow.Cancelled) as error:
            raise HTTPException(503, str(error)) from error
        return next(iter(outputs.values())), inputs["attention_mask"]


class Embed(BaseModel):
    texts: Texts
    priority: int = Field(0, ge=-5, le=5)


class Rerank(Embed):
    query: str


def make_app(engine: actorflow.Engine, embedder: Encoder, reranker: Encoder) -> FastAPI:
    app = FastAPI()

    @app.post("/embed")
    async def embed(request: Embed) -> Any:  # noqa: ANN401
        states, mask = await embedder.run(request.texts, request.priority)
        sums = (states * mask[..., None]).sum(1)
        return (sums / np.linalg.norm(sums, axis=1, keepdims=True)).tolist()

    @app.post("/rerank")
    async def rerank(request: Rerank) -> list[dict[str, int | float]]:
        scores, _ = await reranker.run([(request.query, text) for text in request.texts], request.priority)
        return [{"index": int(at), "score": float(scores[at, 0])} for at in np.argsort(-scores[:, 0])]

    app.get("/stats")(engine.stats)
    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Serves /embed, /rerank and /stats on loopback.")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--embedder", default="Xenova/all-MiniLM-L6-v2")
    parser.add_argument("--reranker", default="cross-encoder/ms-marco-MiniLM-L6-v2")
    flags, engine = parser.parse_args(), actorflow.Engine()
    app = make_app(engine, Encoder(engine, flags.embedder), Encoder(engine, flags.reranker))
    uvicorn.run(app, host="127.0.0.1", port=flags.port, access_log=False)
