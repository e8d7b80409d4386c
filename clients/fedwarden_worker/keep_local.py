"""Tensors that stay at the site, as batch normalisation does in FedBN (Li et al., 2021).

In an update they hold the global model's values, so it has the shapes that the aggregator expects
and tells nothing of them.
"""

import io
import json
import zipfile
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from fedwarden.errors import FormatError, InputError, check_format
from fedwarden.layout import Layout
from fedwarden.tensor_names import match_names
from fedwarden.tensors import Array, Arrays, cast_to
from fedwarden_worker.site_folder import write_file

FORMAT_VERSION = 1


def local_names(patterns: Sequence[str], weights: Arrays) -> set[str]:
    """The tensors that the patterns name, themselves or by a module that holds them."""
    names: set[str] = set()
    for pattern in patterns:
        found = {n for n in weights if fnmatchcase(n, pattern) or fnmatchcase(n, f"{pattern}.*")}
        if not found:
            raise InputError(
                f"keep_local names {pattern!r}, and the global model has no such tensor. "
                f"Its names begin with {list(weights)[:8]}."
            )
        names |= found
    if names and names.issuperset(Layout.of(weights).parameters):
        raise InputError("keep_local names every parameter, so the site would share nothing.")
    return names


class LocalTensors:
    """A site's own values of some tensors. With a `path`, they outlast the process."""

    def __init__(self, patterns: Sequence[str], path: Path | None) -> None:
        if isinstance(patterns, str):
            raise InputError(f"keep_local must be a list of names; got {patterns!r}.")
        self._patterns, self._path = patterns, path
        self._own: dict[str, Array] | None = None
        self._global: dict[str, Array] = {}
        self._trained: dict[str, Array] = {}

    def put_into(self, weights: Arrays, *, afresh: bool = False) -> dict[str, Array]:
        """The global model with the site's own values. `afresh` forgets those of an earlier run."""
        names = local_names(self._patterns, weights)
        self._global = {name: weights[name].copy() for name in names}
        if afresh or not names:
            self._own = {}
        elif self._own is None:
            self._own = _read(self._path, self._global) if self._path else {}
        return {**weights, **{name: self._own[name].copy() for name in names & self._own.keys()}}

    def take_out(self, trained: Arrays) -> tuple[dict[str, Array], list[str]]:
        """The update to send for the model last given to `put_into`, and the names left out."""
        ours = match_names(self._global, trained)
        for name, start in self._global.items():
            if ours[name] not in trained or trained[ours[name]].shape != start.shape:
                raise InputError(
                    f"keep_local names {name!r}, and the training function returned no tensor of "
                    f"that name and the shape {start.shape}. Nothing was sent."
                )
        _require_untied(ours.values(), trained)
        self._trained = {
            name: cast_to(trained[ours[name]], start.dtype).copy()
            for name, start in self._global.items()
        }
        unchanged = {ours[name]: start for name, start in self._global.items()}
        return {**trained, **unchanged}, sorted(self._global)

    def keep_trained(self) -> None:
        """Go on from the values that `take_out` took. Until then, a repeated round is the same."""
        if self._trained:
            self._own = self._trained
            if self._path:
                _write(self._path, self._own)


def _require_untied(local: Collection[str], trained: Arrays) -> None:
    """A tensor with two names would leave under the other. Its copies off a GPU are only equal."""
    for name in local:
        own = trained[name]
        for other, array in trained.items():
            if other in local or array.shape != own.shape:
                continue
            varies = own.size > 1 and (own != own.flat[0]).any()
            if np.shares_memory(own, array) or (varies and np.array_equal(own, array)):
                raise InputError(
                    f"keep_local names {name!r}, which is tied to {other!r}: name both or neither."
                )


def _header(arrays: Arrays) -> dict[str, list[object]]:
    return {name: [str(array.dtype), *array.shape] for name, array in arrays.items()}


def _write(path: Path, arrays: Arrays) -> None:
    """As bytes, since NumPy's format has no bfloat16."""
    header = json.dumps({"version": FORMAT_VERSION, "tensors": _header(arrays)})
    content = io.BytesIO()
    values = (np.frombuffer(array.tobytes(), np.uint8) for array in arrays.values())
    np.savez(content, *values, header=header)
    write_file(path, content.getvalue())


def _read(path: Path, like: Arrays) -> dict[str, Array]:
    """The stored values of these tensors."""
    if not path.exists():
        return {}
    advice = "Delete it to start from the global model's values."
    try:
        with path.open("rb") as file, np.load(file) as stored:
            header = json.loads(str(stored["header"]))
            check_format(header["version"], FORMAT_VERSION, str(path))
            own, expected = {}, _header(like)
            for place, (name, form) in enumerate(header["tensors"].items()):
                if name not in like:
                    continue
                if form != expected[name]:
                    raise FormatError(f"{path} holds {name!r} of another model. {advice}")
                own[name] = stored[f"arr_{place}"].view(like[name].dtype).reshape(like[name].shape)
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise FormatError(f"{path} is damaged: {error}. {advice}") from error
    return own
