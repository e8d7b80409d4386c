"""A tokeniser's vocabulary, as in BERT's `vocab.txt`: line n, from 0, holds the token of id n."""

from pathlib import Path

from fedwarden.errors import InputError


def read_vocabulary(path: Path) -> tuple[str, ...]:
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read the vocabulary {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"The vocabulary {path} is not UTF-8 text: {error}.") from error
    # Not `splitlines`, which also splits at characters that some tokens consist of.
    tokens = tuple(line.removesuffix("\r") for line in text.removesuffix("\n").split("\n"))
    if len(tokens) < 2 or path.suffix == ".json":
        raise InputError(f"The vocabulary {path} must hold one token a line, in the order of ids.")
    return tokens
