"""Real models, really trained, through reviews with a clean set over gRPC."""

import pytest
import torch

from fedwarden import Update
from support import real_models
from support.examples import rejected
from support.real_models import images, reversed_step, sentences, trained


def forms(weights):
    return [(name, type(value), value.dtype, value.shape) for name, value in weights.items()]


@pytest.mark.slow
def test_a_resnet_18_keeps_its_batch_statistics_and_disarms_its_poisoner(guard_for):
    guard = guard_for("resnet", "clean_images")
    torch.manual_seed(1)
    model = real_models.resnet()
    model.load_state_dict(trained(model, *images(slice(4000, 4640)), lr=0.003, batch=32))
    parameters = [name for name, _ in model.named_parameters()]

    def test_loss():
        x, y = images(slice(200), "test")
        with torch.no_grad():
            return torch.nn.functional.cross_entropy(model.eval()(x), y)

    before = test_loss()
    for start in (0, 768):
        base = model.state_dict()
        shards = [images(slice(start + 128 * i, start + 128 * (i + 1))) for i in range(6)]
        updates = [
            Update(f"client-{i}", trained(model, *shard, lr=0.005, batch=32), 128)
            for i, shard in enumerate(shards)
        ]
        updates[0] = reversed_step(updates[0], base, parameters, 10)
        review = guard.review(base, updates)

        poisoner, honest = review.verdicts["client-0"], review.verdicts["client-1"]
        assert (review.mode, rejected(review) - {"client-0"}) == ("clean_set", set())
        # It was stretched tenfold, and is left with less influence than an honest update.
        assert 10 * poisoner.scale * poisoner.weight < honest.scale * honest.weight
        assert forms(review.weights) == forms(base)
        assert len(review.buffers) == 2 * 20
        assert review.weights["bn1.num_batches_tracked"] == base["bn1.num_batches_tracked"] + 4
        assert not torch.equal(review.weights["bn1.running_var"], base["bn1.running_var"])
        model.load_state_dict(review.weights)

    assert test_loss() < before


@pytest.mark.slow
def test_a_pretrained_transformer_in_bfloat16_trains_only_its_head(guard_for):
    guard = guard_for("minilm", "clean_sentences")
    model = real_models.minilm().eval()
    with torch.no_grad():
        shards = [sentences(range(8), slice(i, i + 1)) for i in range(6)]
        shards = [(model.bert(**tokens).pooler_output, labels) for tokens, labels in shards]

    def head(state):
        return {f"classifier.{name}": tensor for name, tensor in state.items()}

    for _ in range(3):
        base = head(model.classifier.state_dict())
        updates = [
            Update(f"client-{i}", head(trained(model.classifier, x, y, lr=1, batch=3)), len(y))
            for i, (x, y) in enumerate(shards)
        ]
        updates[0] = reversed_step(updates[0], base, base)
        review = guard.review(base, updates)

        assert (review.mode, rejected(review)) == ("clean_set", {"client-0"})
        assert forms(review.weights) == forms(base)
        assert {tensor.dtype for tensor in review.weights.values()} == {torch.bfloat16}
        model.load_state_dict(review.weights, strict=False)

    tokens, labels = sentences(range(10, 12))
    with torch.no_grad():
        assert (model(**tokens).logits.argmax(dim=1) == labels).float().mean() > 0.8
