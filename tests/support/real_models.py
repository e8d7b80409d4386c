"""Real architectures with their data, as factories that a detector's settings can name."""

import copy
import itertools
from functools import cache

import numpy as np
import torch
from torch import nn

from fedwarden import Update
from support.fashion import fashion

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_TOPICS = (
    "bread soup cheese rice pasta salad cake butter curry pizza pancakes noodles",
    "football tennis hockey golf rugby cricket boxing baseball rowing cycling skiing basketball",
    "rain snow thunder fog hail wind sunshine frost drizzle storms clouds lightning",
)
_FRAMES = (
    "{} again",
    "we talked about {}",
    "a story about {}",
    "she likes {}",
    "there was {} today",
    "no more {} for me",
)


def trained(model, x, y, *, lr, batch):
    """The state of a copy after one epoch of SGD."""
    local = copy.deepcopy(model).train()
    optimiser = torch.optim.SGD(local.parameters(), lr=lr)
    for inputs, labels in zip(x.split(batch), y.split(batch), strict=True):
        optimiser.zero_grad()
        nn.functional.cross_entropy(local(inputs).float(), labels).backward()
        optimiser.step()
    return local.state_dict()


def reversed_step(update, base, names, factor=4):
    """The update, with its step in these tensors reversed and stretched."""
    poison = {name: base[name] - factor * (update.weights[name] - base[name]) for name in names}
    return Update(update.client_id, update.weights | poison, update.num_examples)


def images(rows, split="train"):
    data = fashion(split)
    x = torch.from_numpy(data.x[rows] / np.float32(255))
    return x[:, None].expand(-1, 3, -1, -1), torch.from_numpy(data.y[rows])


def clean_images():
    labels = fashion("train").y
    return images(np.concatenate([np.flatnonzero(labels == each)[-10:] for each in range(10)]))


def resnet():
    from torchvision.models import resnet18

    return resnet18(num_classes=10)


def seeded_mixed():
    torch.manual_seed(0)
    return Mixed()


class Mixed(nn.Module):
    """Four float dtypes, batch normalisation, a bool mask, tied weights and an empty tensor."""

    def __init__(self):
        super().__init__()
        self.brain = nn.Linear(784, 16, dtype=torch.bfloat16)
        self.norm = nn.BatchNorm1d(16)
        self.first, self.second = nn.Linear(16, 16), nn.Linear(16, 16)
        self.second.weight = self.first.weight
        self.head = nn.Linear(16, 10, dtype=torch.float64)
        self.gain = nn.Parameter(torch.ones(16, dtype=torch.float16))
        self.nothing = nn.Parameter(torch.empty(0, 4))
        self.register_buffer("keep", torch.arange(784) % 28 > 1)

    def forward(self, x):
        x = self.norm(self.brain((x[:, 0].flatten(1) * self.keep).bfloat16()).float()) * self.gain
        return self.head((x + self.second(self.first(x).relu())).double())


def minilm():
    from transformers import AutoModelForSequenceClassification

    torch.manual_seed(0)
    return AutoModelForSequenceClassification.from_pretrained(
        MINILM, num_labels=len(_TOPICS), dtype=torch.bfloat16
    )


@cache
def _tokeniser():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(MINILM)


def sentences(words, frames=slice(None)):
    """Token ids and topics of sentences made of a range of each topic's words."""
    pairs = [
        (frame.format(topic.split()[word]), label)
        for frame, word in itertools.product(_FRAMES[frames], words)
        for label, topic in enumerate(_TOPICS)
    ]
    texts, labels = zip(*pairs, strict=True)
    return dict(_tokeniser()(list(texts), padding=True, return_tensors="pt")), torch.tensor(labels)


def clean_sentences():
    return sentences(range(8, 10), slice(2))
