"""The last rounds' steps, which bring a worker's model up to date in fewer bytes than a new one."""

from fedwarden.tensors import Arrays


class RecentSteps:
    """They lie in memory only, so after a restart each worker downloads one whole model."""

    def __init__(self) -> None:
        self._steps: list[tuple[str, Arrays | None]] = []
        """The id of the model from which each began, and its payload unless the model stood."""

    def add(self, model_id: str, payload: Arrays | None, model: Arrays) -> None:
        self._steps.append((model_id, payload))
        while self._steps and sum(_size(one) for _, one in self._steps) >= _size(model):
            del self._steps[0]

    def since(self, model_id: str, current_id: str) -> list[Arrays] | None:
        """The payloads that lead from that model to the current one, if they are kept."""
        starts = [*(start for start, _ in self._steps), current_id]
        if model_id not in starts:
            return None
        return [payload for _, payload in self._steps[starts.index(model_id) :] if payload]


def _size(arrays: Arrays | None) -> int:
    """A round in which the model stood counts a little, so that the list stays short."""
    return sum(array.nbytes for array in arrays.values()) if arrays else 1024
