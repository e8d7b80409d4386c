"""The note in a state folder that a rehearsal has trained there, which the model card reads."""

import json
from pathlib import Path

from fedwarden.files import write_atomically

FORMAT_VERSION = 1
_NAME = "rehearsal.json"


def mark_rehearsed(state_dir: Path) -> None:
    content = json.dumps({"version": FORMAT_VERSION}).encode()
    write_atomically(state_dir / _NAME, content, durable=True)


def was_rehearsed(state_dir: Path) -> bool:
    return (state_dir / _NAME).exists()
