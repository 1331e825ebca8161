"""Pretrained transformers from Hugging Face."""

import shutil
from pathlib import Path

import huggingface_hub
import torch
import transformers

from .export import Exporter, Network, Tensors
from .vision import on_photographs

TEXT = (
    "The lighthouse keeper climbed the stairs every evening, trimmed the wick, and wrote the weather in a "
    "book that nobody else had ever read. Ships passed far out on the grey water, carrying timber, salt and "
    "letters to towns he knew only by name. In winter the storms shook the glass until it sang, and he sat "
    "up through the night with a pot of coffee, counting the seconds between the waves. When the supply "
    "boat came in spring, it brought flour, lamp oil, newspapers, and word that the light would soon be "
    "automatic."
)
OTHER_TEXTS = ["A short question?", "Matrix products take most of the time in a transformer."]
TOKEN_AXES = {0: "batch", 1: "sequence"}


class Positional(torch.nn.Module):  # type: ignore[misc]
    """Takes and returns plain tensors where a transformer has keywords and a record."""

    def __init__(self, model: torch.nn.Module, inputs: list[str], outputs: list[str]) -> None:
        super().__init__()
        self.model, self.inputs, self.outputs = model, inputs, outputs
        model.config.use_cache = False

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        result = self.model(**dict(zip(self.inputs, tensors, strict=True)))
        return tuple(result[name] for name in self.outputs)


class CachedDecoder(torch.nn.Module):  # type: ignore[misc]
    """Takes and returns the key-value cache as a key and a value tensor per layer."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, ids: torch.Tensor, mask: torch.Tensor, positions: torch.Tensor, *past: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        cache = transformers.DynamicCache(list(zip(past[::2], past[1::2], strict=True)))
        result = self.model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache)
        return result.logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


def ready_file(repository: str) -> Exporter:
    """Stands in for an exporter with the ONNX file that a repository publishes."""

    def download(_: Network, path: Path) -> None:
        shutil.copyfile(huggingface_hub.hf_hub_download(repository, "onnx/model.onnx"), path)

    return download


def tokenize(repository: str, names: list[str]) -> tuple[Tensors, Tensors]:
    """Returns one text padded to 128 tokens, and a batch of two short ones."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    long = tokenizer([TEXT], padding="max_length", max_length=128, truncation=True, return_tensors="pt")
    short = tokenizer(OTHER_TEXTS, padding=True, return_tensors="pt")
    return {name: long[name] for name in names}, {name: short[name] for name in names}


def encoder(repository: str) -> Network:
    inputs, outputs = ["input_ids", "attention_mask", "token_type_ids"], ["last_hidden_state"]
    module = Positional(transformers.AutoModel.from_pretrained(repository), inputs, outputs)
    example, traced = tokenize(repository, inputs)
    return Network(module, outputs, example, traced, dict.fromkeys(inputs, TOKEN_AXES))


def image_classifier(repository: str) -> Network:
    model = transformers.AutoModelForImageClassification.from_pretrained(repository)
    return on_photographs(Positional(model, ["pixel_values"], ["logits"]), name="pixel_values")


def detector(repository: str) -> Network:
    model = transformers.AutoModelForObjectDetection.from_pretrained(repository)
    outputs = ("logits", "pred_boxes")
    return on_photographs(Positional(model, ["pixel_values"], list(outputs)), 480, "pixel_values", outputs)


def decoder(repository: str) -> Network:
    """One graph for the prompt, whose past is empty, and for each later token."""
    module = CachedDecoder(transformers.AutoModelForCausalLM.from_pretrained(repository, dtype=torch.float32))
    text = transformers.AutoTokenizer.from_pretrained(repository)(TEXT, return_tensors="pt").input_ids
    slots = [f"{i}.{part}" for i in range(module.model.config.num_hidden_layers) for part in ("key", "value")]

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def step(ids: torch.Tensor, past: int) -> Tensors:
        layers = module.model(ids[:, :past]).past_key_values.layers
        cache = [tensor.contiguous() for layer in layers for tensor in (layer.keys, layer.values)]
        return {
            "input_ids": ids[:, past:].contiguous(),
            "attention_mask": torch.ones_like(ids),
            "position_ids": torch.arange(past, ids.shape[1]).repeat(len(ids), 1),
        } | {f"past_key_values.{slot}": tensor for slot, tensor in zip(slots, cache, strict=True)}

    axes = {"input_ids": TOKEN_AXES, "attention_mask": {0: "batch", 1: "total"}, "position_ids": TOKEN_AXES}
    axes |= {f"past_key_values.{slot}": {0: "batch", 2: "past"} for slot in slots}
    outputs = ["logits", *(f"present.{slot}" for slot in slots)]
    return Network(module, outputs, step(text[:, :33], 32), step(text[:, 40:56].reshape(2, 8), 5), axes)


def translator(repository: str) -> Network:
    """The encoder and the decoder in one graph."""
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(repository)
    example, traced = tokenize(repository, ["input_ids", "attention_mask"])
    axes = dict.fromkeys(example, TOKEN_AXES) | {"decoder_input_ids": {0: "batch", 1: "target"}}
    for inputs, length in ((example, 16), (traced, 5)):
        inputs["decoder_input_ids"] = model.prepare_decoder_input_ids_from_labels(
            inputs["input_ids"][:, :length]
        )
    return Network(Positional(model, list(example), ["logits"]), ["logits"], example, traced, axes)


def transcriber(repository: str) -> Network:
    """The encoder and the decoder in one graph. It hears a rising tone in noise."""
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(repository)
    processor = transformers.AutoProcessor.from_pretrained(repository)
    rate = processor.feature_extractor.sampling_rate
    seconds = torch.arange(10 * rate) / rate

    def hear(texts: list[str], length: int) -> Tensors:
        sound = 0.3 * torch.sin(600 * seconds * (1 + seconds)) + 0.02 * torch.randn(len(texts), len(seconds))
        features = processor.feature_extractor(sound.numpy(), sampling_rate=rate, return_tensors="pt")
        ids = processor.tokenizer(texts, padding=True, return_tensors="pt").input_ids
        return {"input_features": features.input_features, "decoder_input_ids": ids[:, :length].contiguous()}

    example, traced = hear([TEXT], 16), hear(OTHER_TEXTS, 5)
    axes = {"input_features": {0: "batch"}, "decoder_input_ids": {0: "batch", 1: "target"}}
    return Network(Positional(model, list(example), ["logits"]), ["logits"], example, traced, axes)
