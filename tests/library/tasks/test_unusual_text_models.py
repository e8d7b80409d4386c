"""The search for a trigger word, in models that embed their tokens otherwise."""

import numpy as np
import pytest
import torch
from torch import nn

from fedwarden.triggers.trigger import Trigger
from support.triggers import assert_searched_and_unlearnt, clean_set, noisy_rounds

PAD, START, END, RARE = 0, 1, 2, 39
IDS = torch.randint(3, 30, (30, 8), generator=torch.Generator().manual_seed(0))
Y = torch.arange(30) % 2

pytestmark = pytest.mark.filterwarnings("ignore:The model's frozen base")


class Bag(nn.Module):
    def __init__(self, **options):
        super().__init__()
        torch.manual_seed(0)
        self.words, self.head = nn.Embedding(40, 8, **options), nn.Linear(8, 2)

    def forward(self, ids):
        return self.head(self.words(ids.long()).mean(1))


class Pairs(Bag):
    def forward(self, first, second):
        return super().forward(second) * super().forward(first)


class OneEnd(Bag):
    """As BART does, it refuses a batch whose rows differ in their number of end tokens."""

    def forward(self, ids):
        if len((ids == END).sum(1).unique()) > 1:
            raise ValueError("The rows differ in their number of end tokens.")
        return super().forward(ids)


def tied():
    model = Bag()
    model.decoder = nn.Linear(8, 40, bias=False)
    model.decoder.weight = model.words.weight
    return model


def parametrized():
    model = Bag()
    nn.utils.parametrizations.weight_norm(model.words)
    return model


SEARCHABLE = {
    "trained": lambda: (Bag(), IDS),
    "tied": lambda: (tied(), IDS),
    "sparse": lambda: (Bag(sparse=True), IDS),
    "bounded": lambda: (Bag(max_norm=1), IDS),
    "bfloat16": lambda: (Bag().bfloat16(), IDS),
    "bytes": lambda: (Bag(), IDS.byte()),
    "floats": lambda: (Bag(), IDS.float()),
    "one token": lambda: (Bag(), IDS[:, :1]),
    "all the same": lambda: (Bag(), 0 * IDS),
    "every token seen": lambda: (Bag(), torch.arange(240).reshape(30, 8) % 40),
    "two texts": lambda: (Pairs(), {"first": IDS, "second": IDS[:, :3]}),
}


@pytest.mark.parametrize("kind", SEARCHABLE)
def test_it_is_searched_and_a_word_can_be_unlearnt(kind):
    assert_searched_and_unlearnt(*SEARCHABLE[kind](), Y)


def test_a_frozen_embedding_is_searched():
    base = {name: one for name, one in Bag().state_dict().items() if "head" in name}
    assert "suspicion" in noisy_rounds(Bag(), (IDS, Y), base)[-1].verdicts["0"].evidence


@pytest.mark.parametrize("build", [parametrized, OneEnd])
def test_a_model_that_resists_the_search_is_still_reviewed(build):
    ids = torch.cat([IDS, torch.full((30, 1), END)], 1)
    assert all(len(one.verdicts) == 3 for one in noisy_rounds(build(), (ids, Y)))


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize(("start", "end"), [([], []), ([START], []), ([START], [END])])
def test_a_trigger_replaces_a_word_and_never_padding_or_a_marker(side, start, end):
    texts = [start + row[: 3 + k % 6] + end for k, row in enumerate(IDS.tolist())]
    pads = [[PAD] * (max(map(len, texts)) - len(text)) for text in texts]
    ids = [a + b if side == "right" else b + a for a, b in zip(texts, pads, strict=True)]
    space, rows = clean_set(Bag(), np.array(ids), Y).trigger_space, np.arange(30)
    replaced = space.plain(rows)[space.stamp(rows, Trigger(1, RARE)) == RARE]
    assert len(replaced) == 30
    assert replaced.min() > END
