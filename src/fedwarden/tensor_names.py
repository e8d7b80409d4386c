"""Matching tensor names despite what wrappers such as `DataParallel` add, and peft leaves out."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable

# DataParallel and DDP, Opacus, torch.compile, FSDP, and activation checkpointing.
_WRAPPERS = frozenset(
    {"module", "_module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}
)
# From a peft model's names to those in peft's files, which leave out the adapter's own name.
_PEFT_FILE_NAMES = tuple(
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"^prompt_encoder\.[^.]+\..+", "prompt_embeddings"),
        (r"\.modules_to_save\.[^.]+(?=\.)", ""),
        (r"(\.lora_magnitude_vector)\..+", r"\1"),
        (
            r"(\.(?:lora_(?:embedding_)?[AB]|ia3_l|trainable_tokens_delta))\.(?!weight$|bias$)[^.]+",
            r"\1",
        ),
        (r"\.default(?![^.])", ""),  # Any other method, if its adapter has the usual name.
    )
)


def match_names(names: Collection[str], model: Collection[str]) -> dict[str, str]:
    """What the model calls each of `names`. One that it lacks, or that is ambiguous, stays."""
    found = {name: name for name in names if name in model}
    if len(found) == len(names):
        return found
    for form in (_unwrapped, _as_in_peft_files):
        taken = set(found.values())
        ours = _by_form(form, (name for name in model if name not in taken))
        theirs = _by_form(form, (name for name in names if name not in found))
        found |= {name: ours[key] for key, name in theirs.items() if key in ours}
    return {name: found.get(name, name) for name in names}


def named_by_peft(names: Collection[str], model: Collection[str]) -> bool:
    """Whether some of `names` are as peft's files have them, and not as the model does."""
    matches = match_names(names, model).items()
    return any(len(_unwrapped(theirs)) < len(_unwrapped(ours)) for theirs, ours in matches)


def prefix(longer: Collection[str], shorter: Collection[str]) -> str:
    """What stands before each of the shorter names to give the longer ones, or else nothing."""
    start = min(longer, default="").removesuffix(min(shorter, default=""))
    fits = not start[-1:].isalnum() and {start + name for name in shorter} == set(longer)
    return start if fits else ""


def _by_form(form: Callable[[str], str], names: Iterable[str]) -> dict[str, str]:
    """The names by their form, without those that share theirs."""
    forms = {name: form(name) for name in names}
    uses = Counter(forms.values())
    return {key: name for name, key in forms.items() if uses[key] == 1}


def _as_in_peft_files(name: str) -> str:
    name = _unwrapped(name)
    for pattern, replacement in _PEFT_FILE_NAMES:
        name = pattern.sub(replacement, name)
    return name


def _unwrapped(name: str) -> str:
    *path, last = name.split(".")
    return ".".join([*(part for part in path if part not in _WRAPPERS), last])
