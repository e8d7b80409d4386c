"""Experiment files: what they expand to, and what is said of a bad one."""

import pytest

from fedwarden.errors import FormatError, InputError, LimitError
from fedwarden_lab.experiment import Overrides, load_experiment

GRID = """
title = "Hôpital"
seeds = [7, 8]

[settings]
rounds = 5

[grid]
defence = ["median", { name = "multi-krum", keep = 3, label = "three" }]
attack = ["ipm", { name = "lie", z = 1.5 }]
"""
CASES = """
[[cases]]
label = "skewed"
alpha = 0.1
attack = "fang"

[[cases]]
label = "long"
rounds = 50
grid = { defence = ["geomed"] }
"""


@pytest.fixture
def load(tmp_path):
    def load(text, **overrides):
        path = tmp_path / "mine.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_experiment(path, Overrides(**overrides))

    return load


def test_a_grid_runs_seed_by_seed_with_the_reference_rows_first(load):
    cells = [(p.spec.seed, p.place["defence"], p.place["attack"]) for p in load(GRID).points]
    assert cells == [
        (seed, defence, attack)
        for seed in (7, 8)
        for defence in ("honest-only", "none", "median", "three")
        for attack in ("ipm", "lie (z=1.5)")
    ]


def test_all_attacks_on_a_seed_share_one_reference(load):
    references = {p.reference.model_dump_json() for p in load(GRID).points}
    assert len(references) == 2


def test_without_attackers_both_reference_rows_are_one_run(load):
    honest, undefended, _ = load("seeds = [1]\n[grid]\ndefence = ['median']").points
    assert (undefended.place["defence"], undefended.spec) == ("none", honest.spec)


def test_a_case_replaces_settings_and_axes(load):
    points = load(GRID + CASES, seeds=[1]).points
    runs = {
        (p.place["case"], p.spec.alpha, p.spec.rounds, p.spec.defence.name, p.spec.attack.name)
        for p in points
        if p.spec.defence.name not in ("none", "honest-only")
    }
    assert runs == {
        ("skewed", 0.1, 5, "median", "fang"),
        ("skewed", 0.1, 5, "multi-krum", "fang"),
        ("long", 0.5, 50, "geomed", "ipm"),
        ("long", 0.5, 50, "geomed", "lie"),
    }


def test_overrides_win_over_everything_in_the_file(load):
    overrides = {"settings": {"rounds": 2}, "grid": {"defence": ["krum"]}, "cases": ["long"]}
    points = load(GRID + CASES, **overrides).points
    assert {(p.place["case"], p.spec.rounds) for p in points} == {("long", 2)}
    assert {p.spec.defence.name for p in points} == {"honest-only", "none", "krum"}


def test_a_file_saved_on_windows_gives_the_same_experiment(load):
    windows = load(GRID.replace("\n", "\r\n").encode("utf-8-sig"))
    assert (windows.title, windows.points) == ("Hôpital", load(GRID).points)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[settings", "line 1|end of document"),
        ("title = 'é'".encode("utf-16"), "save it as UTF-8"),
        ("seed = [1]", "'seed' is not a key here; use seeds"),
        ("seeds = []", "seeds: List should have at least 1"),
        ("seeds = [-1]", "seeds.0: .* greater than or equal to 0"),
        ("kind = 'screen'", "kind cannot be 'screen'; choose from federation, natural, screening"),
        ("metrics = ['acuracy']", "metrics cannot be 'acuracy'"),
        ("columns = 'defence'", "columns cannot be 'defence'"),
        ("[settings]\nround = 3", "'round' is not a key here; use rounds"),
        ("[settings]\nseed = 3", "list the seeds in `seeds`"),
        ("[settings]\nrounds = 0", "rounds: .* greater than or equal to 1"),
        ("[settings]\nalpha = nan", "alpha: "),
        ("[settings]\nattackers = 4", "attackers: .* less than 1"),
        ("[settings]\nper_round = 40", "per_round is 40, above the 32 clients"),
        ("[settings]\nmodel = 'vgg'", "There is no model 'vgg'. Choose from mlp"),
        ("[grid]\nattack = 'lie'", "grid.attack: .* valid list"),
        ("[grid]\nattack = []", "grid.attack: .* at least 1"),
        ("[grid]\nattack = ['minmax']", "There is no attack 'minmax'"),
        ("[grid]\nattack = ['lie', 'lie']", "Two runs have the same labels"),
        ("[grid]\nattack = [{name = 'lie', zz = 1}]", "lie has no option 'zz'"),
        ("[grid]\nattack = [{name = 'lie', knowledge = 'some'}]", "'full' or 'partial'"),
        ("[grid]\nattack = [{name = 'blur', beta = 4}]", "beta of blur is 4"),
        ("[grid]\nattack = [{name = 'fang', factor = 0}]", "factor of fang is 0"),
        ("[grid]\ndefence = [{name = 'multi-krum', keep = 0}]", "keep"),
        ("[grid]\ndefence = [{name = 'krum', label = 'none'}]", "label of a reference row"),
        ("[grid]\ndefence = ['gone.py:Mine']", "Cannot load"),
        ("[grid]\ndefence = ['json:loads']", "must be a subclass"),
        ("[[cases]]\nrounds = 1", "cases.0.label: Field required"),
    ],
)
def test_a_mistake_is_named_with_its_file_before_anything_runs(load, text, message):
    with pytest.raises(InputError, match=f"mine.toml.*({message})"):
        load(text)


def test_a_newer_format_is_refused(load):
    with pytest.raises(FormatError, match=r"mine\.toml"):
        load("version = 2\nnew_key = 1")


def test_a_grid_past_the_limit_is_refused_without_being_expanded(load):
    axis = list(range(16, 1016))
    with pytest.raises(LimitError, match="100,000 runs"):
        load(f"[grid]\nrounds = {axis}\nclients = {axis}\nbatch_size = {axis}")


def test_an_unknown_name_lists_the_presets():
    with pytest.raises(InputError, match=r"neither a file nor a preset .*triguard-table2"):
        load_experiment("table2")
