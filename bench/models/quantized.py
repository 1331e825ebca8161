"""Files that ONNX Runtime's quantiser, optimiser and GenAI builder make from pretrained models."""

import os
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch
import transformers
from onnxruntime import quantization
from onnxruntime.quantization import CalibrationMethod, QuantFormat, QuantType
from onnxruntime.transformers import optimizer

from ..engines import Arrays
from . import Model, get, samples
from .decoders import SMOLLM2
from .transformer import TEXT

CALIBRATION_SAMPLES, CHECKED_SAMPLES = 24, 6
PROMPT_TOKENS = 64
MINILM, BERT = "sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-uncased"


class Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, batches: Iterable[Arrays]) -> None:
        self.batches = iter(batches)

    def get_next(self) -> Arrays | None:
        return next(self.batches, None)


def open_session(model: Model) -> onnxruntime.InferenceSession:
    return onnxruntime.InferenceSession(model.path, providers=["CPUExecutionProvider"])


def add_checks(model: Model, source: Model, batches: list[Arrays]) -> None:
    """Takes over the float model's example, and records what that model gives for the batches."""
    session = open_session(source)
    model.save_inputs(source.inputs())
    model.save_checks([(batch, session.run(None, batch)[0]) for batch in batches])


def static(name: str, style: QuantFormat, activations: QuantType, model: Model, **options: object) -> None:
    """An image model, with a scale for each filter and calibrated scales for its activations."""
    source = get(name)
    torch.manual_seed(0)
    photographs = partial(samples.photographs, size=source.inputs()["image"].shape[-1])
    with tempfile.TemporaryDirectory() as scratch:
        prepared = Path(scratch) / "prepared.onnx"
        quantization.quant_pre_process(source.path, prepared, skip_symbolic_shape=True)
        calibration = Calibration(photographs(CALIBRATION_SAMPLES))
        quantization.quantize_static(
            prepared, model.path, calibration, style, per_channel=True, activation_type=activations, **options
        )
    add_checks(model, source, photographs(CHECKED_SAMPLES))


def dynamic(name: str, repository: str, model: Model, is_fused: bool = False) -> None:
    """An encoder whose activations get their scales as it runs, perhaps after the optimiser has fused it."""
    source = get(name)
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "fused.onnx" if is_fused else source.path
        if is_fused:
            optimizer.optimize_model(str(source.path), "bert", opt_level=0).save_model_to_file(str(path))
        # ONNX's shape inference does not know the fused operators, so the quantiser is told what they give.
        quantization.quantize_dynamic(
            path, model.path, per_channel=True, extra_options={"DefaultTensorType": 1}
        )
    add_checks(model, source, samples.sentences(CHECKED_SAMPLES, repository))


def add_decoder_inputs(model: Model, repository: str, new_tokens: int) -> None:
    """The last tokens of a prompt, with the float model's cache for those before them."""
    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    module = transformers.AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32)
    declared = {entry.name for entry in open_session(model).get_inputs()}
    checks = []
    for text in [TEXT, *samples.paragraphs(2)]:
        ids = tokenizer(text, return_tensors="pt").input_ids[:, :PROMPT_TOKENS]
        past = max(0, ids.shape[1] - new_tokens)
        with torch.no_grad():
            result = module(ids)
        inputs = {"input_ids": ids[:, past:], "attention_mask": torch.ones_like(ids)}
        inputs["position_ids"] = torch.arange(past, ids.shape[1])[None]
        for index, layer in enumerate(result.past_key_values.layers):
            inputs[f"past_key_values.{index}.key"] = layer.keys[:, :, :past]
            inputs[f"past_key_values.{index}.value"] = layer.values[:, :, :past]
        batch = {key: np.ascontiguousarray(tensor) for key, tensor in inputs.items() if key in declared}
        checks.append((batch, result.logits[:, past:].numpy()))
    model.save_inputs(checks[0][0])
    model.save_checks(checks)


def decoder_step(name: str, repository: str, new_tokens: int, model: Model) -> None:
    """The same file as another model, with the inputs of one run."""
    for file in get(name).folder.glob("model.onnx*"):
        os.link(file, model.folder / file.name)
    add_decoder_inputs(model, repository, new_tokens)


QDQ, QOPERATOR = QuantFormat.QDQ, QuantFormat.QOperator
INT8, UINT8 = QuantType.QInt8, QuantType.QUInt8

QUANTIZED: dict[str, Callable[[Model], None]] = {
    "resnet18-qdq": partial(static, "resnet18", QDQ, INT8),
    "resnet50-qdq": partial(static, "resnet50-torchscript", QDQ, UINT8),
    "mobilenet_v2-qdq": partial(static, "mobilenet_v2-pretrained", QDQ, UINT8),
    # Its activations have outliers, and ranges that hold them all leave nothing of its output.
    "efficientnet_b0-qdq": partial(
        static, "efficientnet_b0-pretrained", QDQ, UINT8, calibrate_method=CalibrationMethod.Percentile
    ),
    "inception_v3-qdq": partial(static, "inception_v3-pretrained", QDQ, INT8),
    "resnet50-qoperator": partial(static, "resnet50-torchscript", QOPERATOR, UINT8),
    "mobilenet_v2-qoperator": partial(static, "mobilenet_v2-pretrained", QOPERATOR, UINT8),
    "inception_v3-qoperator": partial(static, "inception_v3-pretrained", QOPERATOR, UINT8),
    "minilm-dynamic": partial(dynamic, "minilm-hub", MINILM),
    "minilm-fused-dynamic": partial(dynamic, "minilm-hub", MINILM, is_fused=True),
    "bert-fused-dynamic": partial(dynamic, "bert-torchscript", BERT, is_fused=True),
    "smollm2-int4-prompt": partial(decoder_step, "smollm2-int4", SMOLLM2, PROMPT_TOKENS),
    "smollm2-int4-token": partial(decoder_step, "smollm2-int4", SMOLLM2, 1),
}
