"""A `state_dict` as real training makes it, in process and over gRPC."""

import copy
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fedwarden import InputError, LocalGuard, RemoteGuard, Update
from fedwarden.errors import LimitError
from fedwarden.rules import RULES
from fedwarden.tensor_names import match_names
from support import state_dicts
from support.detector import detector
from support.examples import rejected
from support.state_dicts import data, observed, plain, trained
from support.steps import small_model, stepping
from support.tensors import assert_same

pytestmark = pytest.mark.filterwarnings("ignore:.*are no tensors", "ignore::DeprecationWarning")
COUNTER = "1.num_batches_tracked"
LOWEST = "0.activation_post_process.activation_post_process.min_val"


@pytest.fixture(params=["in process", "over gRPC"])
def guard(request):
    """Makes a guard that runs the named model of `support.state_dicts`, if any."""
    with ExitStack() as stack:

        def make(model=None, policy="none"):
            if request.param == "in process":
                given = (getattr(state_dicts, model)(), data()) if model else ()
                return stack.enter_context(LocalGuard(*given, policy=policy))
            names = {"model": model, "clean_set_factory": "data"} if model else {}
            own = {key: f"support.state_dicts:{name}" for key, name in names.items()}
            server = stack.enter_context(
                detector(federations={"default": own | {"policy": policy}})
            )
            return stack.enter_context(RemoteGuard(server.address))

        yield make


def a_round(model, clients="abcdef"):
    return [Update(name, trained(model, ord(name)).state_dict(), 200) for name in clients]


def changed(update, **tensors):
    return replace(update, weights=update.weights | tensors)


def codes(review):
    return [warning.code for warning in review.warnings]


def partly_compiled(model):
    return torch.nn.Sequential(torch.compile(model[0]), *model[1:])


WRAPPERS = {
    "DataParallel": torch.nn.DataParallel,
    "as Opacus": lambda model: torch.nn.ModuleDict({"_module": model}),
    "compiled": torch.compile,
    "both": lambda model: torch.compile(torch.nn.DataParallel(model)),
    "a compiled layer": partly_compiled,
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_a_wrapper_at_one_client_or_at_the_server_changes_nothing(guard, wrap):
    model, judge = plain(), guard()
    updates = a_round(model)
    expected = judge.review(model.state_dict(), updates).weights
    wrapped = Update("a", wrap(trained(model, ord("a"))).state_dict(), 200)
    assert wrapped.weights.keys() != expected.keys()
    assert_same(judge.review(model.state_dict(), [wrapped, *updates[1:]]).weights, expected)

    server = wrap(model)
    server.load_state_dict(judge.review(server.state_dict(), updates).weights)
    assert_same(model.state_dict(), expected)


@pytest.mark.parametrize(("ours", "theirs", "owner"), [("", "net.", "Its"), ("net.", "", "The")])
def test_any_other_prefix_is_named(guard, ours, theirs, owner):
    base, sent = ({p + name: w for name, w in small_model().items()} for p in (ours, theirs))
    (reason,) = guard().judge(base, [Update("a", sent)]).verdicts["a"].reasons
    assert reason.message.startswith(owner)
    assert "prefix 'net.'" in reason.message


@settings(derandomize=True, max_examples=200)
@given(
    *[st.sets(st.lists(st.sampled_from(["module", "_orig_mod", "a"]), max_size=3).map(".".join))]
    * 2
)
def test_no_two_tensors_are_ever_given_one_name_and_a_known_name_stays(names, model):
    translated = match_names(names, model)
    assert len(set(translated.values())) == len(names)
    assert all(translated[name] == name for name in names & model)


def test_the_guards_model_may_be_wrapped_otherwise_than_the_rounds():
    model = plain()
    updates, wrapped = a_round(model), torch.nn.DataParallel(model)
    results = [
        LocalGuard(ours, data(), policy="triguard", test=data()) for ours in (model, wrapped)
    ]
    reviews = [one.review(m.state_dict(), updates) for one in results for m in (model, wrapped)]
    assert reviews[0].verdicts["a"].evidence
    for review in reviews[1:]:
        assert review.verdicts["a"].evidence == reviews[0].verdicts["a"].evidence
    assert len({results[0].evaluate(review.weights).loss for review in reviews[:2]}) == 1


def test_updates_that_are_views_of_one_live_model_are_refused_and_not_recorded(guard):
    model, judge = plain(), guard()
    base, live = copy.deepcopy(model.state_dict()), trained(model, 0)
    views = [Update(name, live.state_dict()) for name in "abcdef"]
    arrays = [Update(name, {"w": live[0].weight.detach().numpy()}) for name in "ab"]
    for start, updates, count in (
        (base, views, 6),
        ({"w": base["0.weight"]}, arrays, 2),
        (live.state_dict(), [*a_round(model), Update("z", live.state_dict())], 1),
    ):
        with pytest.raises(InputError, match=f"{count} of the updates.* shared memory"):
            judge.review(start, updates)
    assert judge.review(base, a_round(model)).round == 1


def test_equal_copies_and_a_shared_frozen_tensor_are_accepted(guard):
    frozen = np.ones(3, "f4")
    steps = [Update(name, stepping(1)(small_model()) | {"frozen": frozen}) for name in "abc"]
    for own in (frozen, frozen.copy()):
        assert codes(guard().judge(small_model() | {"frozen": own}, steps)) == []


@pytest.mark.parametrize("policy", ["triguard", "hardened"])
def test_observers_start_from_infinity_and_no_review_writes_to_them(guard, policy):
    model, judge = observed(), guard("observed", policy)
    assert model.state_dict()[LOWEST] == torch.inf
    for _ in range(2):
        base, updates = model.state_dict(), a_round(model)
        before = copy.deepcopy([base, *(update.weights for update in updates)])
        review = judge.review(base, updates)
        for now, then in zip([base, *(u.weights for u in updates)], before, strict=True):
            assert_same(now, then)
        assert review.merged
        assert review.weights[LOWEST] == pytest.approx(-1, abs=0.05)
        model.load_state_dict(review.weights)
    assert all(tensor.isfinite().all() for tensor in model.state_dict().values())


@pytest.mark.parametrize("rule", RULES)
def test_an_observer_stays_finite_under_every_rule(rule):
    guard, previous = LocalGuard(policy="none"), None
    model = small_model() | {"min_val": np.float32([np.inf])}
    for lowest in (-1, -2):
        steps = {c: stepping(1, ord(c), min_val=np.float32([lowest])) for c in "abcde"}
        updates = [Update(client, step(model)) for client, step in steps.items()]
        review = guard.review(model, updates, rule=rule, previous_weights=previous)
        previous, model = model, review.weights
    assert -2.01 < model["min_val"] < -1


def test_a_set_observer_is_a_buffer_even_without_the_model(guard):
    model = trained(observed(), 0)
    parameters = set(dict(model.named_parameters()))
    floats = {name for name, t in model.state_dict().items() if t.is_floating_point()}
    assert set(guard().judge(model.state_dict(), a_round(model)).buffers) == floats - parameters


@pytest.mark.parametrize(
    ("value", "code"), [(np.nan, "non_finite"), (-np.inf, "non_finite"), (3e38, "too_large")]
)
def test_a_wild_observer_costs_its_sender_alone(guard, value, code):
    model = observed()
    first, *rest = a_round(model)
    review = guard().review(
        model.state_dict(), [changed(first, **{LOWEST: np.float32(value)}), *rest]
    )
    (reason,) = review.verdicts["a"].reasons
    assert (rejected(review), reason.code) == ({"a"}, code)
    assert LOWEST in reason.message


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_minority_cannot_open_a_mask(guard, dtype):
    mask = torch.tensor([0, -torch.inf], dtype=dtype)
    masks = {"a": torch.tensor([-9, 0], dtype=dtype), "b": mask.clone(), "c": mask.clone()}
    updates = [Update(name, {"mask": own}) for name, own in masks.items()]
    assert_same(guard().review({"mask": mask}, updates).weights, {"mask": mask})


def test_observers_that_size_themselves_are_explained_and_the_advice_works(guard):
    model, judge = observed("x86"), guard()
    (reason,) = judge.judge(model.state_dict(), a_round(model, "a")).verdicts["a"].reasons
    assert "run one batch through the initial model" in reason.message
    model = observed("x86")
    model(data()[0])
    assert not rejected(judge.judge(model.state_dict(), a_round(model)))


@pytest.mark.parametrize(
    ("name", "sent", "merged"),
    [
        (COUNTER, np.float32(3.9999998), 4),
        (COUNTER, np.float16(3.7), 4),
        (COUNTER, np.float64(np.nan), None),
        (COUNTER, np.float64(1e30), None),
        ("index", np.float32(3.9999998), 4),
        ("index", np.float32(3.5), None),
    ],
)
def test_an_integer_that_arrives_as_a_float_is_rounded(guard, name, sent, merged):
    review = guard().review({name: np.array(0)}, [Update(c, {name: sent}) for c in "abc"])
    assert_same(review.weights, {name: np.array(merged or 0)})
    assert rejected(review) == (set() if merged else set("abc"))


def test_a_counter_that_is_a_float_in_the_global_model_is_still_not_scored(guard):
    base = small_model() | {COUNTER: np.float32(0)}
    counts = dict(zip("abcdefg", (10, 10, 10, 11, 11, 11, 5000), strict=True))
    steps = {c: stepping(1, ord(c), **{COUNTER: np.float32(n)}) for c, n in counts.items()}
    review = guard(policy="hardened").review(base, [Update(c, s(base)) for c, s in steps.items()])
    assert (review.verdicts["g"].accepted, review.verdicts["g"].scale) == (True, 1)
    assert review.weights[COUNTER] == 11


def test_a_number_of_examples_may_be_a_tensor(guard):
    counts = {"a": torch.tensor(30), "b": np.array(10.0), "c": torch.tensor(2.5)}
    updates = [Update(name, small_model(), count) for name, count in counts.items()]
    weights = [
        verdict.weight for verdict in guard().judge(small_model(), updates).verdicts.values()
    ]
    assert weights == [0.75, 0.25, 0]


def test_extra_state_stays_the_global_models_and_that_is_said(guard):
    model = plain()
    updates = [changed(u, **{"3._extra_state": {"note": "mine"}}) for u in a_round(model)]
    with pytest.warns(UserWarning, match="'3._extra_state', are no tensors"):
        review = guard("plain").review(model.state_dict(), updates)
    assert (rejected(review), codes(review)) == (set(), ["extra_state"])
    model.load_state_dict(review.weights)
    assert model[3].note == "as built"


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (None, "a NoneType"),
        ("v2", "a str"),
        (torch.qint8, "a dtype"),
        (torch.tensor(1j), "complex"),
    ],
)
def test_any_other_entry_that_cannot_be_merged_is_refused_by_name(guard, entry, cause):
    with pytest.raises(InputError, match=f"'odd' cannot be read.*{cause}"):
        guard().judge(small_model() | {"odd": entry}, [])


def test_too_many_updates_are_refused_before_any_is_read():
    unread = [Update(str(number), None) for number in range(40_000)]
    with pytest.raises(LimitError, match="is 40000, above the limit max_updates = 10000"):
        LocalGuard().review(small_model(), iter(unread))
    ruling = LocalGuard(max_updates=10_001).judge(small_model(), unread[:10_001])
    assert len(ruling.verdicts) == 10_001


def test_a_detector_takes_as_many_updates_as_its_own_limit_allows():
    unread = [Update(str(number), None) for number in range(10_001)]
    with detector(limits={"max_updates": 10_001}) as server, RemoteGuard(server.address) as guard:
        assert len(guard.judge(small_model(), unread).verdicts) == 10_001
