import json
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from fedwarden.errors import FormatError, InputError
from fedwarden.waffle import Screen
from fedwarden.waffle.corruptions import blur, noise
from support.fashion import fashion, pooled_screen

FIXTURES = Path(__file__).parents[2] / "fixtures"
TRAIN, TEST = fashion("train"), fashion("test")
FAULTS = {
    "too_blurred": blur,
    "too_noisy": lambda x: noise(x, rng=np.random.default_rng(0)),
    "unusual": np.zeros_like,
}


def judged(images, screen=None):
    screen = screen or pooled_screen()
    return screen.judge(screen.embed(images))


def codes(screening):
    return [reason.code for reason in screening.reasons]


@pytest.mark.parametrize("count", [20, 100, 2000])
def test_clean_clients_of_any_size_are_accepted(count):
    screening = judged(TEST.x[:count])
    assert (screening.accepted, screening.reasons, screening.threshold) == (True, (), 1)


def test_clean_clients_with_a_single_class_are_accepted():
    assert [judged(TEST.x[TEST.y == label]).accepted for label in range(10)] == [True] * 10


@pytest.mark.parametrize("code", FAULTS)
@pytest.mark.parametrize(("count", "faulty"), [(20, 20), (100, 100), (100, 20), (400, 80)])
def test_a_fault_in_all_or_a_fifth_of_the_images_is_refused_and_named(code, count, faulty):
    images = TEST.x[:count] / 255
    images[:faulty] = FAULTS[code](images[:faulty])
    screening = judged(images)
    assert not screening.accepted
    assert codes(screening) == [code]
    assert f"score {screening.score:.2f} against a threshold of 1" in screening.reasons[0].message


def test_the_false_alarm_rate_is_the_chosen_one():
    screen = Screen.fit(TRAIN.x[:2000], TRAIN.y[:2000], false_alarm=0.3)
    rng, reported = np.random.default_rng(0), []
    for mix in rng.dirichlet(np.full(10, 0.1), 100):
        rows = rng.choice(len(TEST), 20, p=mix[TEST.y] / 200)
        reported += codes(judged(TEST.x[rows], screen))
    assert 12 <= len(reported) <= 42
    assert set(reported) == {"unfamiliar"}


def test_the_operator_can_move_the_threshold():
    screen, images = pooled_screen(), blur(TEST.x[:50])
    score = judged(images).score
    assert judged(images, screen.with_threshold(score * 1.01)).accepted
    assert not judged(images, screen.with_threshold(score * 0.99)).accepted
    assert screen.threshold == 1
    for threshold in (0, np.nan, np.inf):
        with pytest.raises(InputError, match="threshold"):
            screen.with_threshold(threshold)


def test_fitting_needs_no_labels_and_repeats_itself():
    first, second = (Screen.fit(TRAIN.x[:100], seed=4) for _ in range(2))
    assert judged(TEST.x[:50], first) == judged(TEST.x[:50], second)
    assert judged(TEST.x[:50], first).accepted
    assert not judged(blur(TEST.x[:50]), first).accepted


@pytest.mark.parametrize("method", ["wst", "ft"])
def test_the_papers_classifier_learns_to_refuse_corrupted_clients(method, tmp_path):
    fitted = Screen.fit(TRAIN.x[:1500], method=method, epochs=30)
    fitted.save(tmp_path / "screen")
    screen, clients = Screen.load(tmp_path / "screen"), TEST.x.reshape(20, 100, 28, 28)
    assert judged(clients[0], screen) == judged(clients[0], fitted)
    assert sum(judged(x, screen).accepted for x in clients) >= 14
    assert sum(codes(judged(blur(x), screen)) == ["corrupted"] for x in clients) >= 18


@pytest.mark.parametrize(
    ("embedding", "message"),
    [
        ([], r"shape is \(0,\).*takes 12"),
        (np.zeros((1, 12)), r"shape is \(1, 12\)"),
        ([50, np.nan, *[0] * 10], "index 1 is nan"),
        ([50, 0, 3e38, *[0] * 9], r"index 2 is 3e\+38"),
        ([1, *[0] * 11], "describes 1 images"),
        ([[1], [1, 2]], "not a dense array"),
        ("text", "dtype"),
        (None, "dtype"),
    ],
)
def test_a_malformed_embedding_is_refused_with_a_reason(embedding, message):
    screening = pooled_screen().judge(embedding)
    assert (screening.accepted, codes(screening)) == (False, ["malformed_embedding"])
    assert re.search(message, screening.reasons[0].message)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.integers(0, 1200), st.lists(st.floats(), min_size=11, max_size=11))
def test_any_numbers_get_a_finite_and_consistent_judgement(count, values):
    with np.errstate(over="raise", invalid="raise"):
        screening = pooled_screen().judge([count, *values])
    assert np.isfinite([screening.score, *screening.embedding]).all()
    assert screening.accepted == (screening.score <= screening.threshold)
    assert screening.accepted == (codes(screening) in ([], ["unfamiliar"]))


@pytest.mark.parametrize(
    ("count", "options", "message"),
    [
        (99, {}, "at least 100 clean images; got 99"),
        (399, {"method": "wst"}, "at least 400 clean images"),
        (100, {"labels": [0, 1]}, "100 clean images but 2 labels"),
        (100, {"method": "dct"}, "'dct' is not one of pooled, wst, ft"),
        (100, {"false_alarm": 5}, "false-alarm rate"),
    ],
)
def test_a_screen_that_cannot_be_fitted_says_why(count, options, message):
    with pytest.raises(InputError, match=message):
        Screen.fit(TRAIN.x[:count], **options)


def test_a_saved_screen_judges_as_before(tmp_path):
    screen, path = pooled_screen().with_threshold(2.5), tmp_path / "new/screen.safetensors"
    screen.save(path)
    assert judged(blur(TEST.x[:50]), Screen.load(path)) == judged(blur(TEST.x[:50]), screen)
    assert list(path.parent.iterdir()) == [path]


def test_a_failed_save_leaves_nothing_behind(tmp_path):
    (tmp_path / "folder").mkdir()
    with pytest.raises(InputError, match="Cannot write the screen"):
        pooled_screen().save(tmp_path / "folder")
    assert [path.name for path in tmp_path.iterdir()] == ["folder"]


@pytest.mark.parametrize("method", ["pooled", "wst", "ft"])
def test_screens_and_embeddings_of_format_1_keep_their_meaning(method):
    screen = Screen.load(FIXTURES / f"screen-v1-{method}.safetensors")
    recorded = json.loads((FIXTURES / "screen-v1-judgements.json").read_text())[method]
    step = 28 // screen.recipe.height
    screening = judged(TEST.x[:100, ::step, ::step], screen)
    np.testing.assert_allclose(screening.embedding, recorded["embedding"], rtol=1e-3, atol=1e-5)
    assert screening.score == pytest.approx(recorded["score"], abs=1e-3)


@pytest.mark.parametrize("commit", ["239a561", "1373b56"])
@pytest.mark.parametrize("method", ["pooled", "wst", "ft"])
def test_a_stored_screen_judges_as_the_code_that_wrote_it(commit, method):
    screen = Screen.load(FIXTURES / f"screens-{commit}/{method}.safetensors")
    recorded = json.loads((FIXTURES / f"screens-{commit}/judgements.json").read_text())[method]
    assert screen.threshold == recorded["threshold"]
    clean = TEST.x[:100, ::2, ::2]
    for images, expected in (clean, recorded["clean"]), (blur(clean), recorded["blurred"]):
        screening = judged(images, screen)
        assert screening.score == pytest.approx(expected["score"], rel=1e-3, abs=1e-3)
        assert codes(screening) == expected["codes"]


@pytest.mark.parametrize("seed", range(3))
def test_the_papers_classifier_fits_the_fewest_images_and_repeats_itself(seed, recwarn):
    first, second = (Screen.fit(TRAIN.x[:400], method="ft", epochs=2, seed=seed) for _ in range(2))
    assert judged(TEST.x[:100], first) == judged(TEST.x[:100], second)
    assert not recwarn


@pytest.mark.parametrize(
    ("header", "tensors", "message"),
    [
        ({"version": 2}, {}, "format version 2"),
        ({"threshold": "high"}, {}, "damaged"),
        ({"recipe": {"method": "ft", "height": 28, "width": 28}}, {}, "damaged"),
        ({}, {"centres": np.zeros(3)}, "'centres'"),
        ({}, {"sizes": np.full(5, np.nan)}, "'sizes'"),
    ],
)
def test_a_newer_or_damaged_screen_is_refused(tmp_path, header, tensors, message):
    source = FIXTURES / "screen-v1-pooled.safetensors"
    with safe_open(source, "numpy") as file:
        header = json.loads(file.metadata()["fedwarden.screen"]) | header
    path = tmp_path / "screen"
    save_file(load_file(source) | tensors, path, {"fedwarden.screen": json.dumps(header)})
    with pytest.raises(FormatError, match=message):
        Screen.load(path)


def test_other_files_are_not_taken_for_a_screen(tmp_path):
    path = tmp_path / "file"
    with pytest.raises(InputError, match="file cannot be read"):
        Screen.load(path)
    path.write_text("some text")
    with pytest.raises(FormatError, match="not a screen"):
        Screen.load(path)
    save_file({"weight": np.zeros(3)}, path)
    with pytest.raises(FormatError, match="such as a model's"):
        Screen.load(path)
