"""Updates in a dtype that holds more than the global model's, as mixed precision sends them."""

import numpy as np
import pytest

from fedwarden import LocalGuard, Update
from fedwarden.tensors import BFLOAT16
from support.stored import InFiles


def judged(base, weights):
    with LocalGuard(policy="none") as guard:
        return guard.judge({"w": base}, [Update("a", weights)]).verdicts["a"]


@pytest.mark.parametrize(("ours", "theirs"), [("f2", "f4"), (BFLOAT16, "f4"), ("f4", "f8")])
def test_an_ordinary_one_is_read_only_by_the_pass_that_measures_it(tmp_path, ours, theirs):
    values = np.arange(100, dtype=theirs)
    weights = InFiles(tmp_path / "a", {"w": values})
    assert judged(np.ones(100, ours), weights).accepted
    assert weights.reads() == [values.nbytes]


@pytest.mark.parametrize("start", [0, 30_000, -30_000, 65_504])
@pytest.mark.parametrize(
    ("value", "codes"), [(65_504, []), (65_505, ["wrong_dtype"]), (-65_505, ["wrong_dtype"])]
)
def test_one_is_refused_exactly_when_the_models_dtype_cannot_hold_it(start, value, codes):
    verdict = judged(np.array([start, 0], "f2"), {"w": np.array([value, 0], "f4")})
    assert [reason.code for reason in verdict.reasons] == codes
