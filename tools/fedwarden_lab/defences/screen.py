"""The Waffle screen, which judges each client's images once, before the first round."""

from fedwarden.waffle import Screen
from fedwarden_lab.datasets import digest_of
from fedwarden_lab.federation import Federation

# Screening costs as much as a short run, and a grid repeats it for every defence.
_refusals: dict[tuple[str, int, str], frozenset[int]] = {}


def refused_by_screen(federation: Federation, method: str, seed: int) -> frozenset[int]:
    """The clients whose images the screen refuses. Too few images to embed is no refusal."""
    auxiliary, to_unit = federation.auxiliary, federation.inputs.to_unit
    arrays = (array for each in (auxiliary, *federation.shards) for array in (each.x, each.y))
    key = (method, seed, digest_of(*arrays))
    if key not in _refusals:
        screen = Screen.fit(to_unit(auxiliary.x), auxiliary.y, method=method, seed=seed)
        _refusals[key] = frozenset(
            client
            for client, shard in enumerate(federation.shards)
            if len(shard) >= screen.recipe.min_images
            and not screen.judge(screen.embed(to_unit(shard.x))).accepted
        )
    return _refusals[key]
