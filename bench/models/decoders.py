"""SmolLM2 as ONNX Runtime GenAI's builder writes it, with its configuration, and in GGUF for llama.cpp."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import gguf
import torch
import transformers

from . import Model, get

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def built_for_genai(repository: str, precision: str, model: Model) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", precision, "-e", "cpu"]
        places = ["-m", repository, "-o", f"{scratch}/built", "-c", f"{scratch}/cache"]
        subprocess.run(
            [*builder, *places, "--extra_options", "hf_token=false"], check=True, stdout=sys.stderr
        )
        for file in Path(scratch).glob("built/*"):
            shutil.move(file, model.folder)


def write_gguf(repository: str, path: Path) -> None:
    """The weights of a Llama in float32. It has no tokenizer, since llama.cpp's benchmark needs none."""
    module = transformers.AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32)
    config, writer = module.config, gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in module.named_parameters():
        weights = parameter.detach()
        if "q_proj" in name or "k_proj" in name:  # llama.cpp turns pairs of neighbouring features.
            weights = weights.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), weights.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def gguf_file(name: str) -> Path:
    """The counterpart of one of `DECODERS`, made on first use. In 4 bits it is Q4_0 throughout."""
    path = get(name).folder / "model.gguf"
    if not path.exists():
        draft = path.with_suffix(".draft")
        if name.endswith("int4"):
            command = ["llama-quantize", "--pure", str(gguf_file("smollm2-fp32")), str(draft), "Q4_0"]
            subprocess.run(command, check=True, capture_output=True)
        else:
            write_gguf(SMOLLM2, draft)
        draft.rename(path)
    return path


DECODERS: dict[str, Callable[[Model], None]] = {
    f"smollm2-{precision}": partial(built_for_genai, SMOLLM2, precision) for precision in ("fp32", "int4")
}
