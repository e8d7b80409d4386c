"""Matching tensor names despite the prefixes that wrappers such as `DataParallel` add."""

from collections import Counter
from collections.abc import Collection

# DataParallel and DDP, Opacus, torch.compile, FSDP, and activation checkpointing.
_WRAPPERS = frozenset(
    {"module", "_module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}
)


def match_names(names: Collection[str], model: Collection[str]) -> dict[str, str]:
    """What the model calls each of `names`. One that it lacks, or that is ambiguous, stays."""
    unmatched = [name for name in names if name not in model]
    if not unmatched:
        return {name: name for name in names}
    ours = _by_bare_name([name for name in model if name not in names])
    found = {name: ours[bare] for bare, name in _by_bare_name(unmatched).items() if bare in ours}
    return {name: found.get(name, name) for name in names}


def prefix(longer: Collection[str], shorter: Collection[str]) -> str:
    """What stands before each of the shorter names to give the longer ones, or else nothing."""
    start = min(longer, default="").removesuffix(min(shorter, default=""))
    fits = not start[-1:].isalnum() and {start + name for name in shorter} == set(longer)
    return start if fits else ""


def _by_bare_name(names: list[str]) -> dict[str, str]:
    bare = {name: _bare(name) for name in names}
    uses = Counter(bare.values())
    return {short: name for name, short in bare.items() if uses[short] == 1}


def _bare(name: str) -> str:
    *path, last = name.split(".")
    return ".".join([*(part for part in path if part not in _WRAPPERS), last])
