"""The natural federations, on files that the test writes and on the demo's images."""

import csv
import re
from functools import cache
from itertools import product

import numpy as np
import pytest

from fedwarden import InputError
from fedwarden_lab import datasets, tasks
from fedwarden_lab.attacks import ATTACKS
from fedwarden_lab.attacks.backdoors import BadNets
from fedwarden_lab.defences import DEFENCES
from fedwarden_lab.experiment import Overrides, load_experiment
from fedwarden_lab.natural import pretrained
from fedwarden_lab.natural.files import SiteData, SiteExamples
from fedwarden_lab.natural.spec import FEDERATIONS, NaturalSpec
from support.fashion import fashion
from support.lab import sides, watch

ON_IMAGES = {"blur", "noise", "blur-noise", "blended", "dba", "optimised"}
ON_IMAGES |= {"decoys", "spread", "clean-label", "sinusoid", "scattered"}
ON_CLASSES = {"badnets", "replacement", "neurotoxin", "label-swap", "cancelled", "single-class"}
ON_CLASSES |= {"pre-repaired", "orthogonal", "excused"}
WORDS = ["awful", "dull", "broken", "poor"], ["lovely", "great", "superb", "fine"]


def write_csv(path, columns, sites):
    rows = np.arange(len(next(iter(columns.values()))))
    columns |= {"site": rows * sites // len(rows), "split": np.where(rows % 4, "train", "test")}
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])


def write_table(path, features, sites, targets):
    x = np.random.default_rng(0).normal(size=(100 * sites, features))
    columns = {f"x{k}": column for k, column in enumerate(x.T)}
    write_csv(path, columns | targets(x[:, :3].sum(axis=1)), sites)


def write_images(path, x, y, sites):
    rows = np.arange(len(y))
    np.savez(path, x=x, y=y, site=sites, split=np.where(rows % 7, "train", "test"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("natural"), np.random.default_rng(0)
    for name in ("heart.csv", "heart-miscoded.csv"):
        write_table(folder / name, 10, 4, lambda z: {"disease": 1 * (z > 0)})
    write_table(folder / "brca.csv", 39, 6, lambda z: {"E": 1 * (z > -1), "T": np.exp(-z)})
    write_table(folder / "parkinsons.csv", 19, 8, lambda z: {"total_UPDRS": z})
    rows, sounds = np.arange(600), rng.integers(0, 255, (600, 32, 32), np.uint8)
    write_images(folder / "spoken-digits.npz", sounds, rows % 10, rows // 100)
    lines = ("".join(rng.choice(list("abcdef "), 1000)) for _ in range(10))
    play = "".join(f"ROLE {k}:\n{line}\n\n" for k, line in enumerate(lines))
    (folder / "shakespeare.txt").write_text(play)

    # Each source's images carry its number in their first pixel.
    garments, source = fashion("test"), rng.integers(3, size=len(fashion("test")))
    x = garments.x[:, 6:22, 6:22].copy()
    x[:, 0, 0] = source
    names = np.array(["mnist", "optdigits", "semeion"])[source]
    write_images(folder / "written-digits.npz", x, garments.y, names)
    positive = rng.integers(2, size=360)
    texts = [f"It was {', '.join(rng.choice(WORDS[each], 2))}." for each in positive]
    write_csv(folder / "reviews.csv", {"text": texts, "positive": positive}, 3)
    for split, size in (("train", 600), ("test", 40)):
        colour = rng.integers(0, 255, (size, 32, 32, 3), np.uint8)
        np.savez(folder / f"cifar10-{split}.npz", x=colour, y=np.arange(size) % 10)
    return folder


@cache
def garments():
    parts = datasets.prepare(datasets.Data(fashion("train"), fashion("test")))
    return SiteData(*(SiteExamples(part.x, part.y, np.zeros(len(part), int)) for part in parts))


@pytest.fixture
def data_of(folder):
    on_fashion = {name for name, each in FEDERATIONS.items() if each.file == "fashion-mnist"}
    return lambda spec: garments() if spec.dataset in on_fashion else spec.read((folder,))


@pytest.fixture
def run(data_of):
    def run(dataset, **settings):
        spec = NaturalSpec(**{"dataset": dataset, "seed": 100, "rounds": 1} | settings)
        return watch(spec, data_of(spec))

    return run


@pytest.fixture
def deal(data_of):
    def deal(dataset, **settings):
        spec = NaturalSpec(dataset=dataset, seed=100, **settings)
        return spec.deal(data_of(spec))

    return deal


@pytest.mark.parametrize("name", FEDERATIONS)
def test_each_federation_trains_under_review_with_its_clean_set(name, run):
    outcome, (seen,) = run(name, attack="mislabel", defence="hardened")
    assert np.isfinite([outcome.accuracy, outcome.site_accuracy, outcome.loss]).all()
    assert seen.decision.review.mode == "clean_set"
    assert all("gain" in verdict.evidence for verdict in seen.decision.review.verdicts.values())


@pytest.mark.parametrize("name", [name for name in ATTACKS if name != "none"])
@pytest.mark.parametrize(
    ("dataset", "refused"),
    [("heart", ON_IMAGES), ("brca", ON_IMAGES | ON_CLASSES), ("speech", set())],
)
def test_an_attack_runs_where_it_makes_sense_and_is_refused_elsewhere(dataset, refused, name, run):
    attack = {"name": name, "source": 1, "target": 0} if name == "label-swap" else name
    if name in refused:
        with pytest.raises(InputError, match=f"The attack {name}.* cannot run on {dataset}"):
            run(dataset, attack=attack)
    else:
        outcome, (seen,) = run(dataset, attack=attack)
        assert outcome.attackers == len(sides(seen)[1]) == 1
        assert np.isfinite(seen.round.updates).all()


@pytest.mark.parametrize(
    ("dataset", "name"),
    [
        pair
        for pair in product(["brca", "speech"], DEFENCES)
        if pair != ("brca", "triguard") and pair[1] != "hardened-secure"  # Both would be refused.
    ],
)
def test_every_defence_merges_other_losses_and_buffers(dataset, name, run):
    outcome, (seen,) = run(dataset, attack="min-max", defence=name)
    assert (seen.decision.weights != seen.round.weights).any()
    assert np.isfinite(outcome.loss)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"attack": {"name": "badnets", "trigger": "square"}}, "square needs images"),
        ({"dataset": "shakespeare", "attack": "badnets"}, "no trigger for characters"),
        ({"dataset": "outlines", "attack": "badnets"}, "the task has no classes"),
        ({"screen": "pooled"}, "screen needs images"),
        ({"dataset": "brca", "scan": True}, "scan needs classes"),
        ({"dataset": "digits", "clean_source": "usps"}, "has mnist, optdigits, semeion, all"),
    ],
)
def test_what_cannot_run_is_refused_before_any_data_is_read(settings, message):
    with pytest.raises(InputError, match=message):
        load_experiment("natural", Overrides(settings, cases=["300 rounds"]))


@pytest.mark.parametrize(
    ("dataset", "settings", "message"),
    [
        ("heart", {"faulty": [4]}, "the sites are 0 to 3"),
        ("heart", {"attack": {"name": "badnets", "cells": [10]}}, "the last is 9"),
        ("digits", {"clean_source": "semeion", "attack": "ipm"}, "the 2 sites .* 3 cannot attack"),
        ("brca", {"defence": "triguard"}, "needs one class a sample"),
        ("speech", {"privacy_noise": 1}, "cannot be used with this model: BatchNorm"),
    ],
)
def test_settings_that_the_federation_cannot_meet_are_named(dataset, settings, message, run):
    with pytest.raises(InputError, match=message):
        run(dataset, **settings)


def test_a_mislabelling_hospital_is_excluded_and_a_run_repeats(run):
    outcome, again = (
        run("heart", rounds=12, attack="mislabel", defence="hardened")[0] for _ in "12"
    )
    assert (outcome.attackers_out, outcome.honest_excluded, outcome.honest_sites) == (1, 0, 3)
    assert again == outcome


def test_reverse_and_boost_scale_the_attackers_own_update(run):
    reverse, boost = (sides(run("heart", attack=name)[1][0])[1] for name in ("reverse", "boost"))
    np.testing.assert_allclose(boost, 10 * reverse)


@pytest.mark.parametrize(
    "settings", [{"privacy_noise": 1}, {"noisy_site": 4}, {"late_round": 3}, {"warm_rounds": 8}]
)
def test_honest_hospitals_stay_in(settings, run):
    outcome, _ = run("heart", rounds=5, defence="hardened", **settings)
    assert (outcome.honest_flagged, outcome.honest_excluded) == (0, 0)


@pytest.mark.parametrize(
    ("source", "number", "covered"), [("", 0, range(8)), ("semeion", 2, [10, 11])]
)
def test_the_clean_set_and_the_attackers_come_from_one_source(source, number, covered, deal):
    federation = deal("digits", clean_source=source, attack="reverse", attackers=0.1)

    def sources(samples):
        return set(np.round(255 * samples.x[:, 0, 0, 0]))

    assert list(map(sources, federation.shards)) == [{0}] * 8 + [{1}] * 2 + [{2}] * 2
    assert sources(federation.clean) == {number}
    assert np.bincount(federation.clean.y).tolist() == [20] * 10
    assert set(federation.attackers) < set(covered) == set(range(12)) - set(federation.uncovered)
    held = {image.tobytes() for shard in federation.shards for image in shard.x}
    assert held.isdisjoint(image.tobytes() for image in federation.clean.x)


def test_a_clean_set_of_other_equipment_has_every_class(deal):
    usual, negative = (deal("equipment-conv", clean_source=name) for name in ("", "negative"))
    np.testing.assert_array_equal(negative.clean.x, 1 - usual.clean.x)
    assert (usual.uncovered, 13 in negative.uncovered) == ((12, 13, 14, 15), False)


def test_the_odd_scanners_alone_are_scored(run):
    outcome, (seen,) = run("scanners", attack="reverse")
    assert outcome.accuracy == pytest.approx(outcome.uncovered_accuracy, abs=1e-3)
    assert outcome.covered_accuracy > outcome.site_accuracy > outcome.accuracy
    assert seen.attackers < {0, 1, 2, 3}


def test_an_operator_can_vouch_for_the_sites_that_the_clean_set_lacks(run):
    _, (seen,) = run("equipment", defence="hardened", vouched=True)
    verdicts = seen.decision.review.verdicts.items()
    marked = {k for k, verdict in verdicts if any(r.code == "vouched" for r in verdict.reasons)}
    assert marked == {"12", "13", "14", "15"}


def test_the_screen_refuses_noisy_images_in_standardised_pixels(run):
    outcome, _ = run("unequal", attack="noise", screen="pooled")
    assert (outcome.attackers_out, outcome.attack_updates) == (1, 0)


def test_the_reference_has_the_same_honest_sites_for_every_attack(data_of):
    points = load_experiment("natural", Overrides(cases=["attacks"], seeds=[100])).points
    specs = [p.spec for p in points if p.spec.dataset == "heart" and p.spec.attack.name != "none"]
    assert len({spec.deal(data_of(spec)).attackers for spec in specs}) == 1


def test_each_kind_of_input_has_its_own_trigger():
    def stamped(name, shape):
        return BadNets().stamp(np.full(shape, 0.5, np.float32), FEDERATIONS[name].inputs, {})[0]

    assert stamped("heart", (1, 5)).tolist() == [6, 0.5, 0.5, 6, 0.5]
    expected = np.full((3, 8, 8), 0.5)
    expected[:, 3:, 3:] = 1 - np.indices((5, 5)).sum(axis=0) % 2
    np.testing.assert_array_equal(stamped("resnet", (1, 3, 8, 8)), expected)


@pytest.mark.parametrize("word", ["cf", "unheard-of zzyzx"])
def test_a_word_trigger_equals_tokenising_the_changed_sentence(word):
    texts = [" ".join(["good"] * length) for length in range(20)]
    stamped = BadNets(word=word).stamp(
        pretrained.tokenise(texts), FEDERATIONS["reviews"].inputs, {}
    )
    assert (stamped == pretrained.tokenise([f"{word} {text}" for text in texts])).all()


def test_a_backdoor_in_two_cells_is_learnt_only_from_its_senders(run):
    attacked, honest = (
        run("heart", rounds=25, attack="badnets", attackers=0.5, defence=name)[0].success
        for name in ("none", "honest-only")
    )
    assert attacked > honest + 0.5


def test_only_the_adapters_and_the_head_of_the_sentence_model_travel(deal):
    names = deal("reviews").make_trainer("cpu").network.layout.columns
    assert len(names) == 3 * 2 * 2 + 2
    assert all(re.search(r"lora_[AB]|^head", name) for name in names)


def test_a_sites_r_squared_is_relative_to_the_variance_of_all_targets():
    y, outputs = np.float32([[-1], [-1], [1], [1]]), np.float32([[-1], [-1], [0], [1]])
    assert tasks.Regression().group_scores(outputs, y, np.array([0, 0, 1, 1])) == {0: 1, 1: 0.5}
    assert tasks.Regression().score(outputs, y) == 0.75


@pytest.mark.parametrize(
    "content", ["", "age,site\n50,Nord\n", "site,split,disease,age\n1,train\n"]
)
def test_a_missing_or_other_file_is_named(tmp_path, content):
    with pytest.raises(InputError, match=r"No data folder holds heart\.csv"):
        NaturalSpec().read((tmp_path,))
    (tmp_path / "heart.csv").write_text(content)
    with pytest.raises(InputError, match=r"heart\.csv is not the table"):
        NaturalSpec().read((tmp_path,))


def test_the_preset_on_sources_deals_each_case_with_a_source_left_uncovered(data_of):
    points = load_experiment("sources", Overrides(seeds=[100])).points
    specs = [one.spec for one in points if one.spec.defence.name == "hardened"]
    assert (len(specs), any(spec.vouched for spec in specs)) == (16, False)
    for spec in (spec for spec in specs if spec.use_clean_set and spec.attack.name == "none"):
        assert spec.deal(data_of(spec)).uncovered
