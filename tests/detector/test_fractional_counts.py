"""A stack's fractional weights, as a plain client sends them."""

import math

import pytest

from support.detector import detector, detector_stub, opening, small_round, update


def test_a_fraction_replaces_the_count_and_an_impossible_one_costs_its_sender_alone():
    base, (sent,) = small_round("a")
    counts = {"a": 0.1, "b": 0.3, "c": math.nan, "d": -0.5, "e": math.inf, "f": 1e300}
    messages = opening(base, len(counts))
    for name, count in counts.items():
        messages += update(name, sent.weights, fractional_count=count)
    with (
        detector(federations={"default": {"policy": "none"}}) as server,
        detector_stub(server.address) as stub,
    ):
        verdicts = next(stub.ReviewAndRepair(iter(messages))).header.ruling.verdicts
    assert [each.weight for each in verdicts] == pytest.approx([0.25, 0.75, 0, 0, 0, 0])
    assert [each.reasons[0].code for each in verdicts[2:]] == ["bad_count"] * 4
