"""A review with the clean set, in the time of one forward pass over that set."""

from collections.abc import Iterator
from functools import partial

from benchmarks import models
from benchmarks.measuring import Laps, Line, Scale, require
from fedwarden import LocalGuard, Update
from fedwarden.tasks.cleanset import CleanSet
from fedwarden.tasks.runner import Runner
from fedwarden.tasks.samples import Samples
from fedwarden.verdicts import Mode

_TARGETS = 8, 12


def clean_set(scale: Scale) -> Iterator[Line]:
    """Counts are unequal, so the policy compares two merges on the clean set: its dearest case."""
    base, clean = models.weights(scale.model), models.images(scale.clean_images)
    samples = Samples.with_targets(clean, "clean set")
    # The review's own way to run the model, which is faster than the module as it was built.
    forward = partial(CleanSet(Runner(models.build(scale.model)), samples).logits, base)
    updates = [
        Update(f"{k:02}", models.nearby(base, 1e-3, k), 1500 if k % 4 else 6000)
        for k in range(max(scale.clean_updates))
    ]
    with LocalGuard(models.build(scale.model), models.few_images()) as guard:
        guard.review(base, updates[:4])  # Torch loads much of itself on first use.
    passes, reviews = Laps(), Laps()
    for count in scale.clean_updates:
        passes.time(forward)
        with LocalGuard(models.build(scale.model), clean, policy="hardened") as guard:
            review = reviews.time(partial(guard.review, base, updates[:count], request_id="1"))
        probed = [one for one in review.verdicts.values() if one.evidence["effect"][0] > 0]
        require(review.mode is Mode.CLEAN_SET and len(probed) == count, "An update was not probed.")
    unit = min(passes.cpu)
    for count, seconds, target in zip(scale.clean_updates, reviews.cpu, _TARGETS, strict=True):
        work = f"Review of {count} updates with {scale.clean_images} clean images"
        cells = f"{seconds:.3g} s", f"A forward pass, {unit:.3g} s"
        yield Line(work, *cells, seconds / unit, "passes", at_most=target)
