"""What the tests of the simulator share."""

import json
import os
from pathlib import Path

import pytest
from dump_harness import call

import actorflow

SAMPLES = Path(__file__).parents[2] / "samples"
A100, H100 = SAMPLES / "clusters/a100.json", SAMPLES / "clusters/h100.json"
GPT = "gpt:layers=8,hidden=2048,heads=16,seq=1024"
LLAMA = {
    "model_type": "llama",
    "num_hidden_layers": 4,
    "hidden_size": 2048,
    "intermediate_size": 4096,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "vocab_size": 1024,
    "max_position_embeddings": 4096,
}
MIXTRAL = LLAMA | {"model_type": "mixtral", "num_local_experts": 8, "num_experts_per_tok": 2}


def simulate(*flags, cluster=A100):
    return json.loads(call("simulate", "--cluster", cluster, *flags, "--json").stdout)


def predict(batch=32, cluster=A100, model=GPT, stragglers=None, **options):
    simulator = actorflow.Simulator(model, precision="fp16", **options)
    return simulator.predict(cluster, batch, stragglers=stragglers)


def changed(section, **figures):
    cluster = json.loads(A100.read_text())
    cluster[section] |= figures
    return cluster


def saved(folder, config):
    (path := folder / "config.json").write_text(json.dumps(config))
    return path


def measured(name):
    if "ACTORFLOW_TEST_DATA" not in os.environ:
        pytest.skip("ACTORFLOW_TEST_DATA is not set")
    return Path(os.environ["ACTORFLOW_TEST_DATA"]) / name
