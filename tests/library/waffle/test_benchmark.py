import numpy as np
import pytest

from fedwarden.errors import InputError
from fedwarden_lab.datasets import Data
from fedwarden_lab.experiment import load_experiment
from fedwarden_lab.screening import ScreenSpec, client_images, run, score
from support.fashion import binary, fashion

DATA = Data(fashion("train"), fashion("test"))


def test_the_metrics_match_a_worked_example():
    faults = np.array(["too_blurred", "too_blurred", "too_noisy", "too_noisy", "", "", "", ""])
    codes = np.array(["too_blurred", "unusual", "too_noisy", "", "unusual", "unusual", "", ""])
    assert score(faults, codes) == pytest.approx(
        {
            "f1": 2 / 3,
            "precision": 3 / 5,
            "recall": 3 / 4,
            "accuracy": 5 / 8,
            "false_alarms": 1 / 2,
            "blur_caught": 1,
            "noise_caught": 1 / 2,
            "named": 2 / 3,
        }
    )


def test_only_the_stated_share_of_an_attackers_images_changes():
    spec = ScreenSpec(corrupted=0.2)
    clean, noisy = (client_images(spec, DATA, 3, fault) for fault in ("", "too_noisy"))
    assert (clean != noisy).any(axis=(1, 2, 3)).sum() == 20


def test_a_run_scores_the_screen_and_leaves_undefined_figures_out():
    spec = ScreenSpec(seed=100, auxiliary=500, clients=10, images=40)
    assert run(spec, DATA)["f1"] == 1
    clean = run(spec.replace(attackers=0, alpha=0.1), DATA)
    assert (clean["false_alarms"], clean["recall"], clean["f1"]) == (0, None, None)


def test_clients_can_come_from_another_site_of_a_file(tmp_path):
    x, y, rows = DATA.train.x[:1200].copy(), DATA.train.y[:1200], np.arange(1200)
    x[600:] = 255 * binary(x[600:])
    sites, split = np.where(rows < 600, "grey", "binary"), np.where(rows % 2, "train", "test")
    np.savez(tmp_path / "two.npz", x=x, y=y, site=sites, split=split)
    same = ScreenSpec(dataset="two/grey", auxiliary=300, clients=5, attackers=0)
    other = same.replace(client_dataset="two/binary")
    figures = [run(spec, spec.read((tmp_path,))) for spec in (same, other)]
    assert [(each["false_alarms"], each["unfamiliar"]) for each in figures] == [(0, 0), (0, 1)]
    assert same.fingerprint((tmp_path,)) != other.fingerprint((tmp_path,))
    with pytest.raises(InputError, match="no site 'red'; it has binary, grey"):
        same.replace(client_dataset="two/red").read((tmp_path,))
    with pytest.raises(ValueError, match="choose from usual, low-contrast"):
        same.replace(equipment="sepia")


@pytest.mark.parametrize("preset", ["waffle-table3", "screen"])
def test_the_presets_cover_three_data_sets_and_three_seeds(preset):
    points = load_experiment(preset).points
    assert len({(point.spec.dataset, point.spec.seed) for point in points}) == 9
