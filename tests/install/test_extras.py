"""Each framework's extra, with its real dependencies, in a new environment."""

import os
import sys
import venv
from importlib.metadata import version

import pytest

from support.detector import detector
from support.examples import rejected, rulings, run
from support.installed import CHECKOUT

_FLOWER = """
from fedwarden import RemoteGuard
from support.flower import MessageApi, Node

api, nodes = MessageApi(), {name: Node(step) for name, step in steps.items()}
strategy = api.wrap(api.inner("FedAvg", model), RemoteGuard(address), nodes, model)
weights, _ = api.run(strategy, nodes, model)
"""
_NVFLARE = """
from nvflare.app_common.abstract.fl_model import FLModel

from fedwarden_nvflare import GuardedAggregator
from support.flare import play

results = [FLModel(params=step(model), meta={"client_name": name}) for name, step in steps.items()]
_, weights = play(GuardedAggregator(address), model, results)
"""
_ROUND = """
import importlib.util, sys
import fedwarden, ml_dtypes
from support.steps import small_model, stepping

assert fedwarden.__file__.startswith(sys.prefix), fedwarden.__file__
assert importlib.util.find_spec("torch") is None
address, model = sys.argv[1], small_model()
steps = {{name: stepping(-50 if name == "z" else 1, ord(name)) for name in "abcdefgz"}}
{review}
assert abs(weights["b"] - 1.1).max() < 0.02, weights
# constraints.txt holds ml_dtypes back, so only this environment has the newest.
half = {{name: array.astype(ml_dtypes.bfloat16) for name, array in model.items()}}
updates = [fedwarden.Update(name, step(half)) for name, step in steps.items()]
merged = fedwarden.LocalGuard().review(half, updates).weights["b"]
assert merged.dtype == ml_dtypes.bfloat16 and abs(merged.astype("f4") - 1.1).max() < 0.02, merged
try:
    import fedwarden_{other}
except ImportError as error:
    print(error)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("extra", "package", "review", "other"),
    [("flower", "flwr", _FLOWER, "nvflare"), ("nvflare", "nvflare", _NVFLARE, "flower")],
    ids=["flower", "nvflare"],
)
def test_an_extra_installs_without_torch_and_calls_a_detector(
    git_url, tmp_path, extra, package, review, other
):
    venv.create(tmp_path, symlinks=True)
    python = tmp_path / "bin/python"
    pip = sys.executable, "-m", "pip", "--python", python
    wanted = f"fedwarden[{extra}] @ {git_url}", f"{package}=={version(package)}"
    run(*pip, "install", "--no-compile", *wanted)
    assert "No broken requirements" in run(*pip, "check")

    env = os.environ | {"PYTHONPATH": str(CHECKOUT / "tests"), "FLWR_TELEMETRY_ENABLED": "0"}
    with detector() as server:
        script = _ROUND.format(review=review, other=other)
        output = run(python, "-c", script, server.address, env=env, cwd=tmp_path)
        assert [rejected(ruling) for ruling in rulings(server.address, "default")] == [{"z"}]
    assert f"install fedwarden with its [{other}] extra" in output
