"""Guards that answer with a known correction, for the tests of all that carries and applies one."""

from dataclasses import replace
from zlib import crc32

import numpy as np

from fedwarden import LocalGuard
from fedwarden.layout import Layout
from fedwarden.numerics.jobs import working_dtype

COEFFICIENTS = (0.25, -1 / 3)
REPAIRED = 0.3141


def correction_of(base):
    """About 0.5 for each value of every averaged tensor, and another in each place."""
    return {
        name: np.asarray(
            np.random.default_rng(crc32(name.encode())).uniform(0.25, 0.75, base[name].shape),
            working_dtype(base[name]),
        )
        for name in Layout.of(base).floats
    }


def with_repairs(ruling, correction):
    verdicts = {
        name: replace(verdict, repaired=REPAIRED * verdict.accepted)
        for name, verdict in ruling.verdicts.items()
    }
    return replace(ruling, verdicts=verdicts, coefficients=COEFFICIENTS, correction=correction)


class Repairing(LocalGuard):
    """Its policy's ruling with `correction_of` the model. The store records no repair."""

    def _judge(self, base, *arguments, **options):
        ruling = super()._judge(base, *arguments, **options)
        return with_repairs(ruling, correction_of(base)) if ruling.enforced else ruling


def make_detectors_repair(monkeypatch):
    """For the detectors that then start in this process."""
    monkeypatch.setattr("fedwarden_detector.federations.LocalGuard", Repairing)


def corrected(model, correction):
    return {
        name: np.asarray(array + correction[name], array.dtype) if name in correction else array
        for name, array in model.items()
    }
