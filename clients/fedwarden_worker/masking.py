"""Whether a site masks its updates, and for which detector. The aggregator cannot undo either."""

import json
import logging
import re
from pathlib import Path

from fedwarden.errors import DeniedError, FormatError, InputError, check_format
from fedwarden.tensors import Arrays
from fedwarden.v1.aggregator_pb2 import AwaitTaskResponse
from fedwarden_worker.site_folder import write_file

FORMAT_VERSION = 1
_log = logging.getLogger("fedwarden.worker")


def checked_key(text: str) -> str:
    if not re.fullmatch("[0-9a-f]{64}", key := text.strip().lower()):
        raise InputError(
            "detector_key must be the 64 hexadecimal digits that `fedwarden certs sealing-key` "
            f"prints; got {text!r:.200}."
        )
    return key


class PinnedKey:
    """It holds to the key that the site names, or else to the first that it is offered.

    Args:
        path: Where that first key is kept across restarts.
    """

    def __init__(self, detector_key: str | None, path: Path | None) -> None:
        self._path, self._key = path, None if detector_key is None else checked_key(detector_key)
        self._remedy = "change worker.detector_key"
        if not self._key:
            self._key = _read(path) if path and path.exists() else None
            self._remedy = f"delete {path}" if path else "start the site again"

    def accept(self, task: AwaitTaskResponse) -> None:
        """Raise unless the site may train on the task's terms."""
        offered = task.masking.detector_key.hex() if task.HasField("masking") else None
        if self._key and offered != self._key:
            asked = "in the clear" if offered is None else f"sealed to another key, {offered:.64}"
            raise DeniedError(
                f"This site masks its updates for the detector with the key {self._key}, but the "
                f"aggregator asks for one {asked}. Nothing was sent. If the detector's operator "
                f"confirms the change, {self._remedy}."
            )
        if offered is not None and not self._key:
            self._key = checked_key(offered)
            if self._path:
                stored = {"version": FORMAT_VERSION, "detector_key": offered}
                write_file(self._path, json.dumps(stored).encode())
            _log.info("Updates are masked from now on, for the detector with the key %s.", offered)


def masked(task: AwaitTaskResponse, base: Arrays, trained: Arrays) -> Arrays:
    """The tensors to send for a task whose key was accepted."""
    from fedwarden.secure.masking import mask_update
    from fedwarden.secure.sealing import context

    terms = task.masking
    bound = context(terms.federation, task.task_id, terms.client_id)
    return mask_update(base, trained, set(task.buffers), terms.detector_key, bound)


def _read(path: Path) -> str:
    try:
        stored = json.loads(path.read_bytes())
        check_format(stored["version"], FORMAT_VERSION, str(path))
        return checked_key(stored["detector_key"])
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise FormatError(
            f"The detector's key in {path} cannot be read: {error}. Set worker.detector_key."
        ) from error
