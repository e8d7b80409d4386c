"""A federation as it is deployed: three service processes and a real Redis."""

import json
import signal

from benchmarks.ports import free_address

from fedwarden_serving.processes import ServiceProcess
from support.federation import INITIAL, Federation
from support.redis_server import RedisServer

SERVICES = ("reputation", "detector", "aggregator")

REPEATABLE = {"detector.federations.default": {"policy_options.key": "test"}}


def write_config(path, sections):
    """Write tables of plain values as TOML."""
    lines = []
    for name, table in sections.items():
        lines.append(f"[{name}]")
        lines += [f"{key} = {json.dumps(value, default=str)}" for key, value in table.items()]
    path.write_text("\n".join(lines) + "\n")
    return path


class Deployment(Federation):
    """`sections` add to the configuration's tables. Each part keeps its port when restarted."""

    def __init__(self, folder, sections, *, initial=INITIAL):
        super().__init__(folder, initial=initial)
        self.redis = RedisServer(folder / "redis")
        self.services = {}
        reputation = free_address()
        tables = {
            "reputation": {"listen": reputation, "redis_url": self.redis.url},
            "detector": {"listen": self.detector_address, "reputation": reputation},
            "aggregator": {
                "listen": self.address,
                "detector": self.detector_address,
                "state_dir": self.state_dir,
                "initial_model": self.initial_model,
            },
        }
        for name, table in sections.items():
            tables[name] = tables.get(name, {}) | table
        self.config = write_config(folder / "fedwarden.toml", tables)

    def __enter__(self):
        self.enter_context(self.redis)
        self.callback(lambda: [each.stop(signal.SIGKILL) for each in self.services.values()])
        try:
            for name in SERVICES:
                self.launch(name)
            for name in SERVICES:
                self.services[name].wait_ready()
        except BaseException:
            self.close()
            raise
        return self

    def launch(self, name):
        log = self.folder / f"{name}.log"
        self.services[name] = ServiceProcess(name, "--config", self.config, log=log)

    def kill(self, name):
        if name == "redis":
            self.redis.stop(signal.SIGKILL)
        else:
            assert self.services.pop(name).stop(signal.SIGKILL) == -signal.SIGKILL, name

    def start(self, name):
        if name == "redis":
            self.redis.start()
        else:
            self.launch(name)
            self.services[name].wait_listening()
