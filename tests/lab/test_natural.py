"""The natural federations, on files that the test writes and on the demo's images."""

import csv

import numpy as np
import pytest
from fedwarden_lab.natural.simulator import NaturalRun, simulate
from fedwarden_lab.natural.studies import FASHION, STUDIES

from fedwarden import InputError
from fedwarden_lab import datasets
from fedwarden_lab.experiment import Overrides, load_experiment
from fedwarden_lab.natural import files
from fedwarden_lab.natural.spec import NaturalSpec
from support.fashion import fashion
from support.hardened import codes


def write_table(path, features, sites, targets):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100 * sites, features))
    columns = {f"x{k}": column for k, column in enumerate(x.T)} | targets(x[:, :3].sum(axis=1))
    rows = np.arange(len(x))
    columns |= {"site": rows // 100, "split": np.where(rows % 4, "train", "test")}
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("natural"), np.random.default_rng(0)
    for name in ("heart.csv", "heart-miscoded.csv"):
        write_table(folder / name, 10, 4, lambda z: {"disease": 1 * (z > 0)})
    write_table(folder / "brca.csv", 39, 6, lambda z: {"E": 1 * (z > -1), "T": np.exp(-z)})
    write_table(folder / "parkinsons.csv", 19, 8, lambda z: {"total_UPDRS": z})
    rows = np.arange(600)
    np.savez(
        folder / "spoken-digits.npz",
        x=rng.integers(0, 255, (600, 32, 32), np.uint8),
        y=rows % 10,
        site=rows // 100,
        split=np.where(rows % 7, "train", "test"),
    )
    lines = ("".join(rng.choice(list("abcdef "), 1000)) for _ in range(10))
    play = "".join(f"ROLE {k}:\n{line}\n\n" for k, line in enumerate(lines))
    (folder / "shakespeare.txt").write_text(play)
    return folder


def source_of(spec, folder):
    if spec.study.file != FASHION:
        return spec.read((folder,))
    parts = datasets.prepare(datasets.Data(fashion("train"), fashion("test")))
    rows = (files.Rows(part.x, part.y, np.zeros(len(part), int)) for part in parts)
    return files.Source(*rows)


@pytest.mark.parametrize("name", STUDIES)
def test_each_federation_trains_under_review_with_its_clean_set(name, folder):
    spec = NaturalSpec(dataset=name, seed=100, rounds=1, attack="mislabel", defence="hardened")
    seen = []
    scores = simulate(spec, source_of(spec, folder), observe=lambda review, _: seen.append(review))
    assert np.isfinite(scores.accuracy)
    assert [review.mode for review in seen] == ["clean_set"]
    assert all("harm" in verdict.evidence for verdict in seen[0].verdicts.values())


def test_a_mislabelling_hospital_is_excluded_and_a_run_repeats(folder):
    spec = NaturalSpec(seed=100, rounds=12, attack="mislabel", defence="hardened")
    scores = simulate(spec, spec.read((folder,)))
    assert (scores.attackers_out, scores.honest_excluded, scores.honest_sites) == (1, 0, 3)
    assert simulate(spec, spec.read((folder,))) == scores


@pytest.mark.parametrize(
    "settings", [{"privacy_noise": 1}, {"noisy_site": 4}, {"late_round": 3}, {"warm_rounds": 8}]
)
def test_honest_hospitals_stay_in(settings, folder):
    spec = NaturalSpec(seed=100, rounds=5, defence="hardened", **settings)
    scores = simulate(spec, spec.read((folder,)))
    assert (scores.honest_flagged, scores.honest_excluded) == (0, 0)


def test_the_clean_set_lacks_the_odd_scanners_which_alone_are_scored(folder):
    spec = NaturalSpec(dataset="scanners", seed=100, attack="reverse")
    run = NaturalRun(spec, source_of(spec, folder))
    assert (set(run.clean.site), set(run.test.site)) == ({0, 1, 2, 3}, {4, 5})
    assert run.attackers < set("0123")


def test_an_operator_can_vouch_for_the_sites_that_the_clean_set_lacks(folder):
    spec = NaturalSpec(dataset="equipment", seed=100, rounds=1, defence="hardened", vouched=True)
    seen = []
    simulate(spec, source_of(spec, folder), observe=lambda review, _: seen.append(review))
    marked = {name for name, verdict in seen[0].verdicts.items() if "vouched" in codes(verdict)}
    assert marked == {"12", "13", "14", "15"}


def test_the_reference_has_the_same_honest_sites_for_every_attack(folder):
    points = load_experiment("natural", Overrides(cases=["attacks"], seeds=[100])).points
    specs = [p.spec for p in points if p.spec.dataset == "heart" and p.spec.attack != "none"]
    assert len({frozenset(NaturalRun(one, one.read((folder,))).attackers) for one in specs}) == 1


def test_a_missing_or_other_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"No data folder holds heart\.csv"):
        NaturalSpec().read((tmp_path,))
    (tmp_path / "heart.csv").write_text("age,site\n50,Nord\n")
    with pytest.raises(InputError, match=r"heart\.csv is not the table"):
        NaturalSpec().read((tmp_path,))
