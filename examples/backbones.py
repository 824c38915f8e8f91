"""Pretrained ResNets from the Hugging Face hub, as a sequence of stages, and their input."""

import json
import re
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file
from torch import nn
from transformers import ResNetConfig, ResNetModel
from transformers.utils import cached_file

MEAN, STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], dtype=np.float32)
BASIC = {"layer_type": "basic", "hidden_sizes": [64, 128, 256, 512]}
TIMM = {"resnet18": BASIC | {"depths": [2, 2, 2, 2]}, "resnet34": BASIC, "resnet50": {}}
RENAMED = [  # from timm's name of a tensor to transformers'
    (r"^conv1", "embedder.embedder.convolution"),
    (r"^bn1", "embedder.embedder.normalization"),
    (r"^layer(\d)", lambda m: f"encoder.stages.{int(m[1]) - 1}.layers"),
    (r"\.conv(\d)", lambda m: f".layer.{int(m[1]) - 1}.convolution"),
    (r"\.bn(\d)", lambda m: f".layer.{int(m[1]) - 1}.normalization"),
    (r"downsample\.0", "shortcut.convolution"),
    (r"downsample\.1", "shortcut.normalization"),
]


def resnet(name, trainable=5):
    """The stem, four stages and pooling, and the number of features that they give.

    Only the last `trainable` of the stem and the stages have gradients.
    """
    config = json.loads(Path(cached_file(name, "config.json")).read_text())
    if config.get("architecture") in TIMM:
        model, state = ResNetModel(ResNetConfig(**TIMM[config["architecture"]])), {}
        for key, tensor in load_file(cached_file(name, "model.safetensors")).items():
            for old, new in RENAMED:
                key = re.sub(old, new, key)
            if not key.startswith("fc."):
                state[key] = tensor
        model.load_state_dict(state)  # fails unless every tensor finds its place
    elif config.get("model_type") == "resnet":
        model = ResNetModel.from_pretrained(name)
    else:
        raise SystemExit(f"{name} is not one of timm's {list(TIMM)}, or a ResNet of transformers.")
    backbone = nn.Sequential(model.embedder, *model.encoder.stages, model.pooler, nn.Flatten())
    backbone[: 5 - trainable].requires_grad_(False)
    return backbone.eval().to(memory_format=torch.channels_last), model.config.hidden_sizes[-1]


def prepare(image, size, augment=False):
    if augment and torch.rand(()) < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    pixels = np.asarray(image.resize((size, size)), dtype=np.float32) / 255
    return ((pixels - MEAN) / STD).transpose(2, 0, 1)
