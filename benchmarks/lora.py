"""The peak memory of `fedwarden worker` and of the detector, with LoRA on a bfloat16 base.

Each is measured as a whole process, mapped files included, from its start to its end. The same run
with a base of a few kilobytes shows what Python, torch and transformers take.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.utils.logging import disable_progress_bar

from benchmarks.measuring import MIB, TINY, Line, Scale, require
from benchmarks.services import PYTHONPATH, Services
from fedwarden.tensors import Arrays, as_arrays

BASE = os.environ.get("LORA_BASE", "openai-community/gpt2")
_TARGET, _ROWS, _TOKENS, _WORDS = 1.3, 8, 8, 64
_SMALL = {"num_hidden_layers": 1, "hidden_size": 16, "num_attention_heads": 2, "vocab_size": _WORDS}
_FACTORY = """from benchmarks import lora

def build():
    return lora.{}({!r})
"""
# The peak is read before torch's libraries are unloaded, which touches 100 MiB more of them and
# would hide as much of the model.
_COMMAND = """import atexit, runpy
atexit.register(lambda: print(open("/proc/self/status").read()))
runpy.run_module("fedwarden_cli", run_name="__main__")
"""
_WORKER = """[worker]
client_id = "site"
model = "model.py:build"
data = "rows.npz"
test_share = 0.25
min_rows = 1
batch_size = 3
optimizer = "adamw"
learning_rate = 0.002
out = "out.safetensors"
"""


def pretrained(folder: str) -> torch.nn.Module:
    return _with_adapters(AutoModelForCausalLM.from_pretrained(folder, use_cache=False))


def random(folder: str) -> torch.nn.Module:
    """The same model, for `base_weights` to fill."""
    config = AutoConfig.from_pretrained(folder, use_cache=False)
    models: Any = AutoModelForCausalLM
    return _with_adapters(models.from_config(config, dtype=torch.bfloat16))


def _with_adapters(base: Any) -> torch.nn.Module:
    adapters = LoraConfig(r=8, fan_in_fan_out=base.config.model_type == "gpt2")
    model: torch.nn.Module = get_peft_model(base, adapters)
    return model


def lora(scale: Scale) -> Iterator[Line]:
    """One round of two steps, and then the comparison. The activations count against the target."""
    disable_progress_bar()
    ways = {"random": "base_weights", "pretrained": "from_pretrained"}
    if tiny := scale.model == TINY.model:
        del ways["pretrained"]
    with tempfile.TemporaryDirectory() as temporary:
        small = Path(temporary, "small")
        large = small if tiny else Path(temporary, "large")
        empty = _peaks(small, "random")
        for factory, way in ways.items():
            size = _prepared(large)[1]
            for process, peak in _peaks(large, factory).items():
                yield Line(
                    f"Peak memory of a {process}: LoRA on {size / MIB:.0f} MiB of bfloat16, {way}",
                    f"{peak / MIB:.0f} MiB",
                    f"{empty[process] / MIB:.0f} MiB with a tiny base",
                    (peak - empty[process]) / size,
                    "× the model",
                    at_most=_TARGET if process == "worker" else np.inf,
                )


@cache
def _prepared(folder: Path) -> tuple[Arrays, int]:
    """Write the base in both forms, and some rows. Returns the adapters and the base's bytes."""
    models: Any = AutoModelForCausalLM
    if folder.name == "small":
        config = AutoConfig.for_model("gpt2", bos_token_id=0, eos_token_id=0, **_SMALL)
        base = models.from_config(config, dtype=torch.bfloat16)
    else:
        base = models.from_pretrained(BASE, dtype=torch.bfloat16)
    base.save_pretrained(folder)
    named = dict(_with_adapters(base).named_parameters())
    frozen = {name: each for name, each in named.items() if not each.requires_grad}
    save_file(dict(frozen), folder / "base.safetensors")
    rows = np.random.default_rng(0).integers(_WORDS, size=(_ROWS, _TOKENS))
    np.savez(folder / "rows.npz", x=rows, y=rows)
    np.savez(folder / "clean.npz", x=rows[:4], y=rows[:4])
    adapters = {name: each for name, each in named.items() if each.requires_grad}
    return as_arrays(adapters), sum(each.nbytes for each in frozen.values())


@cache
def _peaks(folder: Path, factory: str) -> dict[str, int]:
    """Run a federation of one site, whose update the detector tests on a clean set."""
    adapters, size = _prepared(folder)
    (folder / "model.py").write_text(_FACTORY.format(factory, str(folder)))
    base = {"base_weights": folder / "base.safetensors"} if factory == "random" else {}
    config = folder / "worker.toml"
    config.write_text(_WORKER + "".join(f'{key} = "{path}"\n' for key, path in base.items()))
    federation = {"model": f"{folder}/model.py:build", "clean_set": folder / "clean.npz", **base}
    with Services(adapters, 1, federation=federation) as services:
        options = ["worker", f"--config={config}", f"--aggregator={services.address}"]
        command, env = [sys.executable, "-c", _COMMAND], {**os.environ, "PYTHONPATH": PYTHONPATH}
        run = subprocess.run(
            [*command, *options], cwd=folder, env=env, capture_output=True, text=True
        )
        require(run.returncode == 0, f"The worker failed: {run.stderr}")
        detector = Path(f"/proc/{services.processes['detector'].pid}/status").read_text()
    output = run.stdout
    require("Trained here alone" in output and "Adapted" in output, f"No comparison: {output}")
    require((folder / "out.safetensors").stat().st_size > size, "The base was not saved.")
    return {"worker": _peak(output), "detector": _peak(detector)}


def _peak(status: str) -> int:
    """The most bytes that a process has had resident, from Linux's status of it."""
    return 1024 * int(status.split("VmHWM:")[1].split()[0])
