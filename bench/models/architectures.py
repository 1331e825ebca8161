"""Stock torchvision and Hugging Face architectures in tiny configurations, and batches for them.

Dropout and stochastic depth are on, but too rare to happen, so that a step can be compared with PyTorch's.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import transformers
from torchvision import models, ops

Batch = dict[str, torch.Tensor]
CLASSES, VOCABULARY, RARE = 5, 48, 1e-9


@dataclass(frozen=True)
class Architecture:
    build: Callable[[], torch.nn.Module]
    draw: Callable[[int], Batch]
    """For a batch size. `labels` are for the model only where it has a loss of its own."""
    has_loss: bool = True
    open_axes: tuple[int, ...] = ()


def images(name: str, *sizes: int, labels: tuple[int, ...] = ()) -> Callable[[int], Batch]:
    return lambda n: {name: torch.randn(n, 3, *sizes), "labels": torch.randint(CLASSES, (n, *labels))}


def text(n: int) -> Batch:
    """Its length goes with the batch size, and the first sample is padded."""
    ids = torch.randint(3, VOCABULARY, (n, n + 4))
    mask = torch.ones_like(ids)
    mask[0, -2:] = 0
    return {"input_ids": ids, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}


def vision(build: Callable[[], torch.nn.Module], *sizes: int, labels: tuple[int, ...] = ()) -> Architecture:
    def with_rare_drops() -> torch.nn.Module:
        module = build()
        for part in module.modules():
            if isinstance(part, torch.nn.Dropout | ops.StochasticDepth):
                part.p = RARE
        return module

    return Architecture(with_rare_drops, images("x", *sizes, labels=labels), has_loss=False)


def configured(name: str, **settings: object) -> torch.nn.Module:
    kind = getattr(transformers, name)
    config = kind.config_class(**settings)
    for key, value in config.to_dict().items():
        if ("dropout" in key or "drop_path" in key) and isinstance(value, float) and value > 0:
            setattr(config, key, RARE)
    return kind(config)


ENCODER = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
TOKENS = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
PATCHES = {"image_size": 16, "patch_size": 8}
SEQ2SEQ = {"d_model": 16, "decoder_start_token_id": 1, **TOKENS} | {
    f"{side}_{key}": size
    for side in ("encoder", "decoder")
    for key, size in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 32))
}


def language(name: str, draw: Callable[[int], Batch] = text, **settings: object) -> Architecture:
    return Architecture(partial(configured, name, **ENCODER | TOKENS | settings), draw, open_axes=(1,))


def pictures(name: str, size: int, labels: tuple[int, ...] = (), /, **settings: object) -> Architecture:
    build = partial(configured, name, num_labels=CLASSES, **settings)
    return Architecture(build, images("pixel_values", size, size, labels=labels))


def efficientnet() -> torch.nn.Module:
    blocks = models.efficientnet
    stages = [blocks.FusedMBConvConfig(1, 3, 1, 8, 8, 1), blocks.MBConvConfig(4, 5, 2, 8, 16, 2)]
    return models.EfficientNet(stages, 0.2, num_classes=CLASSES)


def mobilenet_v3() -> torch.nn.Module:
    block = partial(models.mobilenetv3.InvertedResidualConfig, dilation=1, width_mult=1)
    stages = [block(8, 3, 16, 8, True, "RE", 1), block(8, 5, 32, 16, True, "HS", 2)]
    return models.MobileNetV3(stages, 32, CLASSES)


def regnet_y() -> torch.nn.Module:
    stages = models.regnet.BlockParams([1, 2], [16, 32], [8, 8], [1.0, 1.0], [2, 2], 0.25)
    return models.RegNet(stages, CLASSES, 8)


def deeplab_v3() -> torch.nn.Module:
    backbone = models._utils.IntermediateLayerGetter(
        torch.nn.Sequential(ops.Conv2dNormActivation(3, 8, stride=4)), {"0": "out"}
    )
    return models.segmentation.DeepLabV3(
        backbone, models.segmentation.deeplabv3.DeepLabHead(8, CLASSES, (1, 2))
    )


def lraspp() -> torch.nn.Module:
    stages = (ops.Conv2dNormActivation(3, 8, stride=2), ops.Conv2dNormActivation(8, 16, stride=2))
    backbone = models._utils.IntermediateLayerGetter(torch.nn.Sequential(*stages), {"0": "low", "1": "high"})
    return models.segmentation.LRASPP(backbone, 8, 16, CLASSES, 8)


def r2plus1d() -> torch.nn.Module:
    parts = models.video.resnet
    return parts.VideoResNet(parts.BasicBlock, [parts.Conv2Plus1D] * 4, [1] * 4, parts.R2Plus1dStem, CLASSES)


def waves(n: int) -> Batch:
    return {"input_values": torch.randn(n, 200), "labels": torch.randint(CLASSES, (n,))}


def speech(n: int) -> Batch:
    return {"input_features": torch.randn(n, 8, 16), "labels": torch.randint(3, VOCABULARY, (n, 5))}


ARCHITECTURES = {
    "efficientnet": vision(efficientnet, 16, 16),
    "mobilenet-v2": vision(
        partial(models.MobileNetV2, CLASSES, 0.25, [[1, 16, 1, 1], [6, 32, 2, 2]]), 16, 16
    ),
    "mobilenet-v3": vision(mobilenet_v3, 16, 16),
    "shufflenet-v2": vision(partial(models.ShuffleNetV2, [2, 1, 1], [8, 16, 16, 32, 32], CLASSES), 64, 64),
    "squeezenet": vision(partial(models.squeezenet1_1, num_classes=CLASSES), 40, 40),
    "densenet": vision(partial(models.DenseNet, 4, (2, 2), 8, 2, RARE, CLASSES), 32, 32),
    "regnet-y": vision(regnet_y, 32, 32),
    "googlenet": vision(partial(models.GoogLeNet, CLASSES, init_weights=True), 64, 64),
    "maxvit": vision(partial(models.MaxVit, (32, 32), 8, 2, [16], [1], 8, RARE, num_classes=CLASSES), 32, 32),
    "deeplab-v3": vision(deeplab_v3, 16, 16, labels=(16, 16)),
    "lraspp": Architecture(lraspp, images("input", 16, 16, labels=(16, 16)), has_loss=False),
    "r2plus1d": vision(r2plus1d, 4, 32, 32),
    "bert-pretraining": language(
        "BertForPreTraining", lambda n: text(n) | {"next_sentence_label": torch.randint(2, (n,))}
    ),
    "albert": language("AlbertForMaskedLM", embedding_size=8, num_hidden_layers=2),
    "deberta-v2": language(
        "DebertaV2ForMaskedLM", relative_attention=True, pos_att_type=["p2c", "c2p"], position_buckets=8
    ),
    "modernbert": language(
        "ModernBertForMaskedLM", num_hidden_layers=2, local_attention=4, cls_token_id=1, sep_token_id=2
    ),
    "bart": Architecture(
        partial(configured, "BartForConditionalGeneration", **SEQ2SEQ), text, open_axes=(1,)
    ),
    "opt": language("OPTForCausalLM", ffn_dim=32, word_embed_proj_dim=8),
    "falcon": language("FalconForCausalLM"),
    "phi": language("PhiForCausalLM"),
    "mistral": language("MistralForCausalLM", num_key_value_heads=1, sliding_window=3),
    "mixtral": language("MixtralForCausalLM", num_key_value_heads=1, num_local_experts=4),
    "mixtral-batched": language(
        "MixtralForCausalLM", num_key_value_heads=1, num_local_experts=4, experts_implementation="batched_mm"
    ),
    "bloom": language("BloomForCausalLM"),
    "mpnet": language("MPNetForMaskedLM"),
    "roformer": language("RoFormerForMaskedLM", embedding_size=16, max_position_embeddings=32),
    "gpt-neox": language("GPTNeoXForCausalLM"),
    "gemma2": language("Gemma2ForCausalLM", num_key_value_heads=1, head_dim=8, sliding_window=3),
    "qwen3": language("Qwen3ForCausalLM", num_key_value_heads=1, head_dim=8),
    "pegasus": Architecture(
        partial(configured, "PegasusForConditionalGeneration", **SEQ2SEQ), text, open_axes=(1,)
    ),
    "wav2vec2": Architecture(
        partial(
            configured,
            "Wav2Vec2ForSequenceClassification",
            conv_dim=(8, 8),
            conv_stride=(4, 2),
            conv_kernel=(8, 3),
            num_conv_pos_embeddings=4,
            num_conv_pos_embedding_groups=2,
            mask_time_prob=0.0,
            layerdrop=0.0,
            num_labels=CLASSES,
            **ENCODER,
        ),
        waves,
    ),
    "whisper": Architecture(
        partial(
            configured, "WhisperForConditionalGeneration", num_mel_bins=8, max_source_positions=8, **SEQ2SEQ
        ),
        speech,
    ),
    "clip": Architecture(
        partial(configured, "CLIPModel", text_config=ENCODER | TOKENS, vision_config=ENCODER | PATCHES),
        lambda n: {
            "input_ids": torch.randint(2, VOCABULARY, (n, 6)),
            "pixel_values": torch.randn(n, 3, 16, 16),
            "labels": torch.zeros(n, dtype=torch.int64),
        },
        has_loss=False,
    ),
    "dinov2": pictures("Dinov2ForImageClassification", 24, drop_path_rate=0.1, **ENCODER | PATCHES),
    "beit": pictures("BeitForImageClassification", 16, use_relative_position_bias=True, **ENCODER | PATCHES),
    "poolformer": pictures(
        "PoolFormerForImageClassification", 32, num_encoder_blocks=2, depths=[1, 1], hidden_sizes=[8, 16]
    ),
    "mobilevit": pictures(
        "MobileViTForImageClassification", 64, hidden_sizes=[8, 8, 8], neck_hidden_sizes=[8] * 6 + [16]
    ),
    "focalnet": pictures(
        "FocalNetForImageClassification", 32, image_size=32, embed_dim=8, hidden_sizes=[8, 16], depths=[1, 1]
    ),
    "swin-v2": pictures(
        "Swinv2ForImageClassification",
        32,
        image_size=32,
        embed_dim=8,
        depths=[2, 1],
        num_heads=[2, 2],
        window_size=4,
    ),
    "segformer": pictures(
        "SegformerForSemanticSegmentation",
        32,
        (32, 32),
        num_encoder_blocks=2,
        depths=[1, 1],
        sr_ratios=[2, 1],
        hidden_sizes=[8, 16],
        decoder_hidden_size=16,
    ),
}
