"""A review with the clean set, in the time of one forward pass over that set."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import inf

from benchmarks import models
from benchmarks.measuring import Line, Scale, Timings, require
from fedwarden import LocalGuard, Update
from fedwarden.policies import Policy
from fedwarden.tasks.cleanset import CleanSet
from fedwarden.tasks.runner import Runner
from fedwarden.tasks.samples import Samples
from fedwarden.tensors import Array

_TARGETS = 5, 6
_BACKDOOR_TARGET = 10


def clean_set(scale: Scale) -> Iterator[Line]:
    """The updates are noise, so about half of them raise the clean loss and are repaired."""
    base, clean = models.weights(scale.model), models.images(scale.clean_images)
    runner = Runner(models.build(scale.model), scale.device)
    # The review's own way to run the model, which is faster than the module as it was built.
    forward = partial(CleanSet(runner, Samples.of(clean, "clean set")).logits, base)
    updates = [
        Update(f"{k:02}", models.nearby(base, 1e-3, k), 1500 if k % 4 else 6000)
        for k in range(max(scale.clean_updates))
    ]
    on_processor = scale.device == "cpu"

    def seconds(work: Callable[[], object]) -> float:
        (timings := Timings()).time(work)
        return timings.cpu[0] if on_processor else timings.elapsed[0]

    def review(images: tuple[Array, Array], sent: Sequence[Update], *without: str) -> float:
        def work() -> None:
            verdicts = guard.review(base, sent, request_id="1").verdicts.values()
            require(all(one.evidence["gain"][0] != 0 for one in verdicts), "One was not probed.")

        model, policy = models.build(scale.model), Policy.of("hardened", without=without)
        with LocalGuard(model, images, policy=policy, device=scale.device) as guard:
            return seconds(work)

    # Torch loads much of itself on first use, and a GPU chooses kernels for each size of batch.
    review(models.few_images() if on_processor else clean, updates[:4])
    unit = min(seconds(forward) for _ in range(2))
    for count, target in zip(scale.clean_updates, _TARGETS, strict=True):
        plain, whole = review(clean, updates[:count], "backdoor"), review(clean, updates[:count])
        work = f"Review of {count} updates with {scale.clean_images} clean images, less `backdoor`"
        cells = f"{plain:.3g} s", f"A forward pass, {unit:.3g} s"
        yield Line(work, *cells, plain / unit, "passes", at_most=target if on_processor else inf)
        cells, passes = (f"{whole - plain:.3g} s", cells[1]), (whole - plain) / unit
        most = _BACKDOOR_TARGET if on_processor else inf
        yield Line("The search for backdoors", *cells, passes, "passes", at_most=most)
    settled = models.cancelling(base, 1e-3, count := scale.clean_updates[0])
    plain = review(clean, [Update(str(k), one) for k, one in enumerate(settled)], "backdoor")
    work = f"Review of {count} updates among which are suspects, less `backdoor`"
    yield Line(work, f"{plain:.3g} s", cells[1], plain / unit, "passes")
