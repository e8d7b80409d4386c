"""Objects in a real S3 server, and the updates that are read from them."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedwarden import LocalGuard, RemoteGuard
from fedwarden.cluster.bucket import Bucket, StorageError, folder_of
from fedwarden.cluster.bucket_weights import without_key
from fedwarden.cluster.update_file import FRAME_BYTES
from fedwarden.config.settings import load_settings
from fedwarden.errors import FormatError, InputError, RequestReusedError
from fedwarden.stored_weights import loaded
from fedwarden.v1 import detector_pb2 as pb
from fedwarden_detector.settings import DetectorSettings
from support.buckets import mixed_round, put, stored
from support.detector import detector, detector_stub, opening, outcome, small_round
from support.tensors import assert_same, models

CONTENT = np.random.default_rng(0).bytes(5 * FRAME_BYTES + 100)
EDGES = [max(0, number * FRAME_BYTES + off) for number in range(6) for off in (-1, 0, 1)]
PLACES = st.sampled_from([*EDGES, len(CONTENT)]) | st.integers(0, len(CONTENT))


def write(bucket):
    return put(bucket, "content", {"bytes": np.frombuffer(CONTENT, np.uint8)})


def read(content, *ranges):
    return [part.tobytes() for part in content.read([("bytes", slice(*at)) for at in ranges])]


@pytest.fixture(scope="module")
def content(seaweed):
    return write(seaweed.bucket())


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.lists(PLACES, min_size=2, max_size=2).map(sorted), max_size=5))
def test_any_ranges_are_read_back(content, ranges):
    assert read(content, *ranges) == [CONTENT[a:b] for a, b in ranges]


@settings(max_examples=30, deadline=None, derandomize=True)
@given(models())
def test_any_model_is_read_back_after_a_journey_through_pickle(content, model):
    weights = pickle.loads(pickle.dumps(put(content.bucket, "model", model)))
    assert_same(loaded(weights), model)


def test_only_the_frames_of_a_range_are_fetched_and_neighbours_at_once(content, monkeypatch):
    asked, ranges = [], Bucket.ranges
    monkeypatch.setattr(Bucket, "ranges", lambda *given: asked.append(given[2]) or ranges(*given))
    read(content, (FRAME_BYTES, FRAME_BYTES + 1), (5 * FRAME_BYTES, len(CONTENT)), (5, 9))
    end = content.layout.block_bytes
    assert asked == [[(0, 2 * FRAME_BYTES), (5 * FRAME_BYTES, end), (end, end + 6 * 8)]]


@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(lambda data, n: data[: n + 5] + b"?" + data[n + 6 :], id="a byte"),
        pytest.param(lambda data, n: data[:n] + data[:n] + data[2 * n :], id="another frame"),
        pytest.param(lambda data, n: data[:-40] + bytes(8) + data[-32:], id="its checksum"),
        pytest.param(lambda data, n: data[:-36], id="cut within its checksum"),
        pytest.param(lambda data, n: data[:-40], id="cut before its checksum"),
    ],
)
def test_damage_fails_the_ranges_that_it_touches_and_no_others(seaweed, spoil):
    content = write(bucket := seaweed.bucket())
    bucket.write("content", spoil(bucket.read("content"), FRAME_BYTES))
    assert read(content, (0, 9)) == [CONTENT[:9]]
    with pytest.raises(FormatError, match=r"checksum|cut short"):
        read(content, (FRAME_BYTES + 20, FRAME_BYTES + 21))


@pytest.mark.parametrize("size", [FRAME_BYTES, FRAME_BYTES + 5])
def test_an_object_that_is_cut_short_is_damage_and_no_outage(seaweed, size):
    content = write(bucket := seaweed.bucket())
    bucket.write("content", bucket.read("content", size))
    with pytest.raises(FormatError, match="cut short"):
        read(content, (FRAME_BYTES + 20, FRAME_BYTES + 21))


def test_an_object_that_was_replaced_or_removed_is_never_read_as_the_update(seaweed):
    bucket = seaweed.bucket()
    first = put(bucket, "update", {"w": np.zeros(9)})
    put(bucket, "update", {"w": np.ones(9)})
    with pytest.raises(FormatError, match=f"{bucket.where('update')} is lost or damaged: the che"):
        first["w"]
    bucket.remove(["update"])
    with pytest.raises(FormatError, match="there is no such object"):
        first["w"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"secret_access_key": "a-wrong-secret"}, "403"), ({"name": "absent"}, "NoSuchBucket")],
)
def test_a_refusal_names_its_cause_and_no_secret(seaweed, change, cause):
    bucket = replace(seaweed.bucket(), **change)
    with pytest.raises(
        StorageError, match=f"Cannot list {bucket.where('updates')}.*{cause}"
    ) as info:
        bucket.names("updates")
    assert bucket.secret_access_key not in f"{info.value} {bucket}"


def test_a_key_id_that_no_header_can_hold_is_an_error_like_any_other(seaweed):
    with pytest.raises(StorageError, match="InvalidHeaderValue"):
        replace(seaweed.bucket(), access_key_id="tests\n").exists("object")


def test_each_federation_has_a_folder_of_its_own_whatever_its_name(seaweed):
    names = ["a", "A", "a/b", "..", "é", "a" * 1024, folder_of("a/b")]
    buckets = [seaweed.bucket(name, prefix="names") for name in names]
    for name, bucket in zip(names, buckets, strict=True):
        bucket.write("name", name.encode())
    assert [bucket.read("name").decode() for bucket in buckets] == names


@pytest.fixture(scope="module")
def served(seaweed):
    table = seaweed.table()
    with detector(storage=table) as server:
        yield server.address, table


def test_a_detector_judges_keys_as_it_does_bytes_and_knows_a_retry_in_either_form(seaweed, served):
    address, table = served
    base, updates = mixed_round()
    keyed = stored(seaweed.bucket("one", **table), updates)
    expected = LocalGuard().review(base, updates)
    with RemoteGuard(address, "one") as guard:
        review = guard.review(base, keyed, request_id="first")
        for same in updates, list(map(without_key, keyed)):
            assert guard.judge(base, same, request_id="first").verdicts == review.verdicts
        with pytest.raises(RequestReusedError):
            guard.judge(base, keyed[1:], request_id="first")
    assert list(review.merged) == list(expected.merged)
    assert review.verdicts["site-0"].reasons == expected.verdicts["site-0"].reasons
    assert_same(review.weights, expected.weights)


def test_a_key_reaches_no_other_federations_update_and_no_round_is_counted(seaweed, served):
    address, table = served
    base, updates = small_round("a", "b")
    theirs = stored(seaweed.bucket("theirs", **table), updates)
    with RemoteGuard(address, "ours") as guard:
        with pytest.raises(FormatError, match="/ours/updates/0 is lost or damaged"):
            guard.judge(base, theirs)
        assert guard.judge(base, updates).round == 1


def test_an_update_that_cannot_be_read_for_sending_is_named_and_counts_no_round(seaweed, served):
    base, updates = small_round("a", "b")
    relayed = list(map(without_key, stored(bucket := seaweed.bucket(), updates)))
    bucket.remove(["updates/1"])
    with RemoteGuard(served[0], "relayed") as guard:
        with pytest.raises(FormatError, match="updates/1 is lost"):
            guard.judge(base, relayed)
        assert guard.judge(base, updates).round == 1


@pytest.mark.parametrize(
    "key", ["{endpoint}/rounds/a", "s3://rounds/a", "../theirs/updates/0", "/a", "a?b", "a\n", ""]
)
def test_a_detector_takes_no_url_and_no_path(served, key):
    address, table = served
    payload = pb.StoredPayload(key=key.format(**table))
    header = pb.UpdateHeader(client_id="a", num_examples=1, stored=payload)
    messages = [*opening(small_round()[0], 1), pb.ReviewRequest(update=header)]
    with detector_stub(address) as stub:
        code, message = outcome(stub.Review, iter(messages))
    assert (code, "is not a key" in message) == ("INVALID_ARGUMENT", True)


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        ({"storage": {"bucket": "s3://rounds"}}, "storage.bucket is not valid"),
        ({"storage": {"bucket": "b1", "prefix": "a/../b"}}, "storage.prefix is not valid"),
        ({"storage": {"bucket": "b1", "endpoint": "127.0.0.1:1"}}, "'https://host:port'"),
        ({"storage": {"bucket": "b1", "endpoint": "http://a:b@127.0.0.1"}}, "with no password"),
        ({"storage": {"bucket": "b1", "access_key_id": "a"}}, "or neither"),
        ({"engine": "ray", "ray": {"address": "127.0.0.1:1"}}, "a storage for its tasks"),
        ({"engine": "ray", "storage": {"bucket": "b1"}}, "needs ray.address"),
        ({"ray": {"address": "ray://127.0.0.1:1"}}, "with no scheme"),
    ],
)
def test_wrong_settings_are_named(change, advice):
    with pytest.raises(InputError, match=advice):
        load_settings(DetectorSettings, "detector", **change)
