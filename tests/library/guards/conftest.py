from contextlib import ExitStack

import pytest
import torch

from fedwarden import LocalGuard, RemoteGuard
from fedwarden.config.plugins import load_object
from fedwarden.policies import Policy
from support.detector import detector


@pytest.fixture
def guard_for():
    """Makes a guard from the names of factories in `support.real_models`."""
    with ExitStack() as stack:

        def guard_for(model=None, clean=None, *, remote=True):
            named = {"model": model, "clean_set_factory": clean}
            factories = {key: f"support.real_models:{name}" for key, name in named.items() if name}
            key = {"key": "test"}  # Two guards then draw the same lessons.
            if not remote:
                torch.manual_seed(0)  # As the detector does.
                built = (load_object(factory)() for factory in factories.values())
                return stack.enter_context(LocalGuard(*built, policy=Policy.of("hardened", **key)))
            server = stack.enter_context(
                detector(federations={"default": factories | {"policy_options": key}})
            )
            return stack.enter_context(RemoteGuard(server.address))

        yield guard_for
