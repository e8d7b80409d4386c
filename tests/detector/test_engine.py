"""A detector with the compiled kernels."""

import numpy as np

from fedwarden import LocalGuard, RemoteGuard, Update
from support.detector import detector


def test_it_judges_mapped_updates_as_the_default_engine_does():
    base = {"w": np.zeros(70_000, "f4")}
    steps = np.random.default_rng(0).normal(size=(6, 70_000)).astype("f4")
    steps[1], steps[5] = steps[0], 100 * steps[5]
    updates = [Update(str(k), {"w": step}) for k, step in enumerate(steps)]
    with detector(engine="compiled") as server, RemoteGuard(server.address) as guard:
        rulings = guard.judge(base, updates), LocalGuard().judge(base, updates)
    for ruling in rulings:
        codes = [[reason.code for reason in one.reasons] for one in ruling.verdicts.values()]
        assert codes == [["shared"], ["shared"], [], [], [], ["outsized"]]
