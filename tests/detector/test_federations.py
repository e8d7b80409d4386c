"""One detector with several federations gives what a `LocalGuard` of each would."""

import runpy
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from fedwarden import InputError, LocalGuard, Mode, RemoteGuard, Standing, Update
from fedwarden.errors import RequestReusedError
from fedwarden.policies import DEFAULT_POLICY, Policy
from fedwarden.stores.remote import RemoteStore
from fedwarden.waffle import Screen
from fedwarden.waffle.corruptions import noise
from support.detector import detector, reputation, small_round
from support.redis_server import RedisServer
from support.tensors import assert_same

CODE = """
import torch

def net():
    return torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 4))

class Text(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = torch.nn.Embedding(4, 8), torch.nn.Linear(8, 4)

    def forward(self, input_ids):
        return self.head(self.words(input_ids).mean(1))

def sentences():
    labels = torch.arange(16) % 4
    return {"input_ids": labels[:, None].repeat(1, 5)}, labels

def broken():
    raise RuntimeError("no such device")
"""
LABELS = np.arange(40) % 4
SAMPLES = (3 * np.eye(4)[LABELS] + np.random.default_rng(0).normal(size=(40, 4))).astype("f4")
IMAGES = np.random.default_rng(0).normal(0.5, 0.02, (400, 8, 8)).astype("f4")
STRICT = {"warmup_rounds": 3}
KEYED = {"key": "test"}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    (folder / "code.py").write_text(CODE)
    np.savez(folder / "clean.npz", x=SAMPLES, y=LABELS)
    np.savez(
        folder / "scarce.npz", x=SAMPLES[:7], y=np.array(["bag", "coat", "hat", "shoe"])[LABELS[:7]]
    )
    code = runpy.run_path(str(folder / "code.py"))
    torch.manual_seed(5)
    net, text = code["net"](), code["Text"]()
    save_file(text.words.state_dict(prefix="words."), folder / "base.safetensors")
    screen = Screen.fit(IMAGES, LABELS.repeat(10))
    screen.save(folder / "screen")
    return folder, net, text, code["sentences"](), screen


@pytest.fixture(scope="module")
def address(files):
    folder = files[0]
    clinics = {"model": f"{folder}/code.py:net", "clean_set": folder / "clean.npz"}
    federations = {
        "clinics": clinics | {"test_set": folder / "clean.npz"},
        "strict": clinics | {"policy": "triguard", "policy_options": STRICT},
        "text": {
            "model": f"{folder}/code.py:Text",
            "base_weights": folder / "base.safetensors",
            "clean_set_factory": f"{folder}/code.py:sentences",
        },
        "watched": {"observe_only": True},
        "screened": {"screen": folder / "screen"},
        "retried": {},
    }
    federations = {name: {"policy_options": KEYED} | each for name, each in federations.items()}
    with (
        RedisServer(folder / "redis") as redis,
        reputation(redis_url=redis.url) as store,
        detector(reputation=store.address, federations=federations) as server,
    ):
        yield server.address


def trained(model, weights, inputs, labels, seed):
    """One noisy gradient step on the tensors in `weights`."""

    def loss(tensors):
        args, kwargs = ((), inputs) if isinstance(inputs, dict) else (torch.tensor(inputs), {})
        logits = torch.func.functional_call(model, tensors, args, kwargs)
        return torch.nn.functional.cross_entropy(logits, torch.as_tensor(labels))

    tensors = {name: tensor.clone().requires_grad_() for name, tensor in weights.items()}
    gradients = torch.autograd.grad(loss(tensors), list(tensors.values()))
    torch.manual_seed(seed)
    return {
        name: tensor - 0.2 * gradient * (1 + 0.2 * torch.randn_like(gradient))
        for (name, tensor), gradient in zip(weights.items(), gradients, strict=True)
    }


def test_ten_interleaved_rounds_of_four_federations_equal_four_local_guards(address, files):
    _, net, text, sentences, _ = files
    clean, names = (SAMPLES, LABELS), list("abcdefgh")
    whole, head = net.state_dict(), text.head.state_dict(prefix="head.")
    strict = LocalGuard(net, clean, policy=Policy.of("triguard", **STRICT))
    policy = Policy.of(DEFAULT_POLICY, **KEYED)
    # The same ids in each, and a different one poisons each. "text" sends only its head.
    federations = {
        "clinics": [LocalGuard(net, clean, policy=policy), net, clean, "a", whole],
        "strict": [strict, net, clean, "b", whole],
        "text": [LocalGuard(text, sentences, policy=policy), text, sentences, "c", head],
        "watched": [LocalGuard(policy=policy, observe_only=True), net, clean, "d", whole],
    }
    last = {}
    for number in range(10):
        for name, (local, model, data, poisoner, weights) in federations.items():
            updates = []
            for index, client in enumerate(names):
                new = trained(model, weights, *data, seed=10 * number + index)
                if client == poisoner:
                    new = {key: 2 * weights[key] - new[key] for key in new}
                updates.append(Update(client, new, 40))
            with RemoteGuard(address, name) as remote:
                result = remote.review(weights, updates, request_id=f"round {number}")
                expected = local.review(weights, updates, request_id=f"round {number}")
                assert result == expected
                assert_same(result.weights, expected.weights)
                assert remote.standings(names) == local.standings(names)
            # Without a clean set, opposition alone leaves it 1% of its weight.
            most = 0.011 * result.verdicts["h"].weight * (name == "watched")
            assert result.verdicts[poisoner].weight <= most, (name, number)
            federations[name][-1], last[name] = result.weights, result
    assert [(r.round, r.policy, r.mode, r.enforced) for r in last.values()] == [
        (10, DEFAULT_POLICY, Mode.CLEAN_SET, True),
        (10, "triguard", Mode.CLEAN_SET, True),
        (10, DEFAULT_POLICY, Mode.CLEAN_SET, True),
        (10, DEFAULT_POLICY, Mode.UPDATES_ONLY, False),
    ]
    with RemoteGuard(address, "strict") as remote:
        assert remote.eligible(names) == list("acdefgh")


def test_evaluation_agrees_and_is_none_without_a_test_set(address, files):
    net = files[1]
    with RemoteGuard(address, "clinics") as tested, RemoteGuard(address, "strict") as untested:
        expected = LocalGuard(net, test=(SAMPLES, LABELS)).evaluate(net.state_dict())
        assert tested.evaluate(net.state_dict()) == expected
        assert untested.evaluate({"w": np.zeros(2**22)}) is None
        with pytest.raises(InputError, match="no tensor 'w'"):
            tested.evaluate({"w": np.zeros(3)})


def test_screening_agrees_and_counts_in_eligibility(address, files):
    screen = files[-1]
    good = screen.embed(IMAGES[:100])
    noisy = screen.embed(noise(IMAGES[:100], rng=np.random.default_rng(0)))
    with RemoteGuard(address, "screened") as guard, RemoteGuard(address, "watched") as other:
        assert (guard.recipe(), other.recipe()) == (screen.recipe, None)
        assert guard.screen("good", good, recipe=screen.recipe) == screen.judge(good)
        assert guard.screen("noisy", noisy) == screen.judge(noisy)
        for junk in ("text", [[1.0], [2.0]], good * np.nan, np.ones(2**20)):
            assert guard.screen("junk", junk).reasons[0].code == "malformed_embedding"
        assert guard.eligible(["noisy", "new", "junk", "good"]) == ["new", "good"]
        with pytest.raises(InputError, match="the screen needs"):
            guard.screen("good", good, recipe=replace(screen.recipe, height=16))
        with pytest.raises(InputError, match="has no screen"):
            other.screen("good", good)


def test_a_request_id_counts_once_and_without_one_each_call_is_a_round(address):
    with RemoteGuard(address, "retried") as guard:
        first = guard.judge(*small_round("a"), request_id="x")
        assert guard.judge(*small_round("a"), request_id="x") == first
        with pytest.raises(RequestReusedError, match="other content"):
            guard.judge(*small_round("b"), request_id="x")
        assert [guard.judge(*small_round("a")).round for _ in range(2)] == [2, 3]


def test_more_candidates_than_fit_in_a_message_are_looked_up(address):
    names = [f"{number:04}".ljust(1024, "x") for number in range(4500)]
    with RemoteGuard(address, "watched") as guard, closing(RemoteStore(address)) as store:
        store.ban("watched", names[-1], operator="ops", reason="A test.")
        standings = guard.standings(names)
    assert list(standings.values()) == [Standing.ACTIVE] * 4499 + [Standing.BANNED]


def test_a_federation_that_is_not_configured_is_refused(address):
    with RemoteGuard(address, "clinic") as guard, pytest.raises(InputError, match="'clinic'"):
        guard.review(*small_round("a"))


@pytest.mark.parametrize(
    ("key", "value", "named"),
    [
        ("clean_set", "gone.npz", "gone.npz"),
        ("clean_set", "scarce.npz", "1 of class 'shoe'"),
        ("test_set", "gone.npz", "gone.npz"),
        ("screen", "gone", "gone"),
        ("base_weights", "gone.safetensors", "gone.safetensors"),
        ("base_weights", "clean.npz", "clean.npz"),
        ("base_weights", "base.safetensors", "words.weight"),
        ("model", "code.py:absent", "absent"),
        ("model", "code.py:broken", "no such device"),
        ("model", "code.py:sentences", "torch.nn.Module"),
        ("clean_set_factory", "code.py:net", "clean set"),
    ],
)
def test_it_refuses_to_start_without_a_part_that_is_configured(files, key, value, named):
    settings = {"model": f"{files[0]}/code.py:net", key: f"{files[0]}/{value}"}
    expected = pytest.raises(InputError, match=f"(?s)Federation 'f'.*{named}")
    with expected, detector(federations={"f": settings}):
        pass


@pytest.mark.parametrize("device", ["cuda:99", "gpu"])
def test_it_refuses_to_start_on_a_device_that_is_not_there(files, device):
    settings = {"model": f"{files[0]}/code.py:net", "device": device}
    with (
        pytest.raises(InputError, match=f"device '{device}'"),
        detector(federations={"f": settings}),
    ):
        pass
