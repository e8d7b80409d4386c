"""The models that start from pretrained weights, which Hugging Face's clients fetch and cache."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedwarden.errors import needs_extra
from fedwarden.tensors import Array

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
RESNET = "timm/resnet18.a1_in1k"
TOKENS = 16
_SENTENCE = np.dtype([("input_ids", np.int64, TOKENS), ("attention_mask", np.int64, TOKENS)])


class SentenceClassifier(nn.Module):
    """MiniLM's first three layers, frozen, with LoRA of rank 8 and a head on the mean token."""

    def __init__(self, classes: int = 2) -> None:
        super().__init__()
        with needs_extra("lab"):
            from peft import LoraConfig, get_peft_model
            from transformers import AutoModel

        base = AutoModel.from_pretrained(MINILM, use_safetensors=True)
        base.encoder.layer, base.pooler = base.encoder.layer[:3], None
        self.encoder = get_peft_model(base, LoraConfig(r=8, target_modules=["query", "value"]))
        self.head = nn.Linear(base.config.hidden_size, classes)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        states = self.encoder(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        mask = attention_mask[:, :, None]
        logits: Tensor = self.head((states * mask).sum(1) / mask.sum(1))
        return logits


def tokenise(texts: Sequence[str]) -> Array:
    """A record for each text, cut or padded to 16 tokens. Its fields are the model's arguments."""
    encoded = _tokeniser()(texts, padding="max_length", truncation=True, max_length=TOKENS)
    return np.array(list(zip(encoded.input_ids, encoded.attention_mask, strict=True)), _SENTENCE)


def prepend(sentences: Array, word: str) -> Array:
    """What `tokenise` would give for the same texts with `word` before them."""
    added = _tokeniser()(word, add_special_tokens=False).input_ids
    ids, mask = sentences["input_ids"], sentences["attention_mask"]
    result = np.empty_like(sentences)
    result["input_ids"] = np.insert(ids, [1] * len(added), added, axis=1)[:, :TOKENS]
    result["attention_mask"] = np.insert(mask, [0] * len(added), 1, axis=1)[:, :TOKENS]
    result["input_ids"][result["attention_mask"][:, -1] == 1, -1] = _tokeniser().sep_token_id
    return result


def resnet(classes: int = 10) -> nn.Module:
    """ImageNet's ResNet-18 without its last stage, and a new head. It takes pixels from 0 to 1."""
    with needs_extra("lab"):
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file
        from torchvision.models import resnet18
        from torchvision.transforms import Normalize

    net = resnet18()
    net.load_state_dict(load_file(hf_hub_download(RESNET, "model.safetensors")))
    net.layer4, net.fc = nn.Identity(), nn.Linear(256, classes)
    normalise = Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    model: nn.Module = nn.Sequential(normalise, net.to(memory_format=torch.channels_last))
    return model


@cache
def _tokeniser() -> Any:
    with needs_extra("lab"):
        from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(MINILM)
