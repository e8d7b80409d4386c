"""A study whose sites have only their tables: the round of statistics, cohorts and export."""

import asyncio
import json
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from scripts import make_patients
from sklearn.metrics import roc_auc_score

from fedwarden.config.settings import load_settings, tls_of
from fedwarden.data import load_dataset, read_schema, table_model
from fedwarden.errors import FormatError, InputError
from fedwarden.wire.progress import Phase, StatusClient
from fedwarden_aggregator.cohort_store import read_cohorts
from fedwarden_aggregator.coordinator import Coordinator
from fedwarden_aggregator.settings import AggregatorSettings
from fedwarden_cli.operator_common import OperatorSettings
from fedwarden_cli.servers import serve_all
from fedwarden_cli.worker import run_site
from fedwarden_detector.settings import DetectorSettings
from fedwarden_reputation.settings import ReputationSettings
from fedwarden_worker.settings import WorkerSettings
from fedwarden_worker.study import study_data
from support.commands import fedwarden
from support.patients import COLUMNS, INVERTED, rows_of, save
from support.serving import in_thread
from support.waiting import wait_until

CONFIG = Path("fedwarden.toml")
FIXTURES = Path(__file__).parents[1] / "fixtures"
START = "init . --columns columns.csv --label readmitted"


@pytest.fixture(autouse=True)
def _columns(_empty_folder):
    Path("columns.csv").write_text(",".join(COLUMNS) + "\n")


class Study:
    """The project's services on free ports, and its sites in threads, each in its own folder."""

    def __init__(self, away):
        self.away, self.address = away, "127.0.0.1:0"
        self.threads, self._turn = ThreadPoolExecutor(8), threading.RLock()

    @contextmanager
    def serving(self, **changes):
        free = {"listen": "127.0.0.1:0"}
        changes = {"listen": self.address, "rounds": 2} | changes
        services = serve_all(
            load_settings(AggregatorSettings, "aggregator", CONFIG.resolve(), **changes),
            load_settings(DetectorSettings, "detector", CONFIG.resolve(), **free),
            load_settings(ReputationSettings, "reputation", CONFIG.resolve(), **free),
        )
        with in_thread(services) as server:
            self.address = server.address
            yield

    def invite(self, *sites):
        assert fedwarden(f"invite --address {self.address}", *sites).code == 0

    def enrol(self, site, rows, **changes):
        save(self.away / site / "rows.csv", rows)
        if not (config := self.away / site / CONFIG).exists():
            command = ["join", Path(f"{site}.invitation").resolve(), "--data", "rows.csv"]
            with pytest.MonkeyPatch.context() as patch:
                patch.chdir(config.parent)
                assert fedwarden("", *command, "--enrol-only").code == 0
        changes = {
            "timeout_seconds": 30,
            "compare_seconds": 0,
            "data": config.with_name("rows.csv"),
        } | changes
        return load_settings(WorkerSettings, "worker", config, **changes)

    def train(self, site, rows):
        return self.threads.submit(run_site, self.enrol(site, rows), self._turn)

    def prepare(self, site, rows, **changes):
        return self.threads.submit(study_data, self.enrol(site, rows, **changes))

    def status(self):
        client = StatusClient(
            self.address, tls_of(load_settings(OperatorSettings, "operator", CONFIG).tls)
        )
        try:
            return client.read()
        finally:
            client.close()


@pytest.fixture
def study(tmp_path_factory):
    return Study(tmp_path_factory.mktemp("sites"))


def test_private_sites_train_in_a_study_and_no_row_stands_in_for_another(study):
    assert fedwarden(START).code == 0
    tables = {site: rows_of(site) for site in make_patients.HOSPITALS}
    tables["central"][1] |= {"readmitted": "deceased"}
    privacy = {"epsilon": 3, "also_send": ["statistics"]}
    with study.serving():
        study.invite(*tables)
        sites = [study.enrol(*each, privacy=privacy) for each in tables.items()]
        for running in [study.threads.submit(run_site, each, study._turn) for each in sites]:
            running.result()
        status = study.status()
        _, training, held_out = study_data(sites[0])
    assert len(training) + len(held_out) == len(tables["central"]) - 1
    assert [(each.updates, each.training, each.held_out) for each in status.history] == [
        (4, None, None)
    ] * 2
    assert [each.uncovered for each in status.privacy.values()] == [("statistics",)] * 4


def test_a_study_trains_and_exports_without_any_row_at_the_server(study):
    assert fedwarden(START).code == 0
    assert fedwarden("check").code == 0
    tables = {site: rows_of(site) for site in make_patients.HOSPITALS}
    tables["central"][0] |= {"admission": "airlifted", "creatinine": "73.0517"}
    tables["central"][1] |= {"readmitted": "deceased"}
    with study.serving(rounds=6):
        study.invite(*tables)
        for running in [study.train(*each) for each in tables.items()]:
            running.result()
        status = study.status()
    assert (status.phase, status.findings) == (Phase.FINISHED, ())
    assert [each.updates for each in status.history] == [4] * 6
    for path in filter(Path.is_file, Path().rglob("*")):
        assert not any(
            each in path.read_bytes() for each in (b"airlifted", b"deceased", b"73.0517")
        )
    # The row of the rare class is not trained on, and no difference of two counts shows that.
    assert status.history[-1].training.sites["central"].num_examples == 480 - 479 // 4

    assert fedwarden("export best.safetensors --best").code == 0
    net, data = (
        table_model("best.schema.json"),
        load_dataset(make_patients.PATH, schema="best.schema.json"),
    )
    net.load_state_dict(load_file("best.safetensors"))
    assert roc_auc_score(data.y, net(torch.from_numpy(data.x)).softmax(1)[:, 1].detach()) > 0.8

    shown = fedwarden("cohorts")
    lines = [" ".join(line.split()) for line in shown.out.splitlines()]
    assert (shown.code, lines[1]) == (0, "Rows 480 320 240 160")
    assert lines[-1] == "No site differs from the others."


def test_a_study_of_a_number_gives_errors_and_their_intervals_in_its_unit(study):
    assert fedwarden("init . --columns columns.csv --label creatinine").code == 0
    with study.serving():
        study.invite(*(sites := ("central", "harbour", "hillside")))
        for running in [study.train(site, rows_of(site)) for site in sites]:
            running.result()
    folder = study.enrol("central", rows_of("central")).folder()
    (label,) = json.loads((folder / "schema.json").read_text())["labels"]
    shared = json.loads((folder / "comparison.json").read_text())["shared"]
    assert label["scale"] > 10
    assert shared["rmse"]["value"] == pytest.approx(
        shared["loss"]["value"] ** 0.5 * label["scale"], rel=1e-4
    )
    assert shared["rmse"]["low"] < shared["rmse"]["value"] < shared["rmse"]["high"]


def test_a_site_may_not_hold_out_so_much_that_the_rest_follows_by_subtraction():
    settings = WorkerSettings(data=Path("rows.csv"), client_id="a", test_share=0.9)
    with pytest.raises(InputError, match=r"test_share must be below 0\.5"):
        study_data(settings)
    assert not settings.folder().exists()


def test_the_coordinators_own_table_is_the_clean_set(study):
    save("own.csv", rows_of("lakeview"))
    assert "160 rows of your own table" in fedwarden("init . --data own.csv --label readmitted").out
    assert fedwarden("check").code == 0
    with study.serving():
        study.invite(*(sites := ("central", "harbour", "hillside")))
        for running in [study.train(site, rows_of(site)) for site in sites]:
            running.result()
    assert "hardened, with a clean set" in fedwarden("check").out
    assert "It was not scanned" not in fedwarden("export last.safetensors").out


def test_a_miscoded_site_is_named_before_the_first_round(study):
    fedwarden(START)
    with study.serving():
        study.invite(*make_patients.HOSPITALS)
        tables = {site: rows_of(site) for site in make_patients.HOSPITALS}
        tables["central"] = rows_of("central", **INVERTED)
        tables["hillside"] = rows_of("hillside", creatinine=lambda cell: int(cell) / 88.4)
        for running in [study.prepare(*each) for each in tables.items()]:
            running.result()
        status = study.status()
    assert status.finished_rounds == 0
    assert [each.split()[:2] for each in status.findings] == [
        ["'central'", "disagrees"],
        ["'hillside'", "differs"],
    ]
    shown = fedwarden("cohorts --json")
    found = {
        one["site"]: [each["code"] for each in one["findings"]] for one in shown.json["cohorts"]
    }
    assert shown.code == 3
    assert found == {
        "central": ["inverted_label"],
        "harbour": [],
        "hillside": ["other_units"],
        "lakeview": [],
    }


def test_restarts_lose_no_statistics_and_a_late_site_gets_the_same_schema(study):
    fedwarden(START)
    with study.serving():
        study.invite("central", "harbour", "hillside")
        early = [study.prepare(site, rows_of(site)) for site in ("central", "harbour")]
        wait_until(lambda: study.status().waiting_for.startswith("2 of 3 sites"))
        assert study.status().waiting_for.endswith("Waiting for 'hillside'.")
    with study.serving():
        early.append(study.prepare("hillside", rows_of("hillside")))
        (schema,) = {each.result()[0] for each in early}
    with study.serving():
        study.invite("lakeview")
        late = rows_of("lakeview", age=lambda cell: 12 * int(cell))
        assert study.prepare("lakeview", late).result()[0] == schema
        (finding,) = study.status().findings
    assert finding.startswith("'lakeview' differs from the other sites: the median of 'age'")
    assert read_schema("state/aggregator/schema.json") == schema
    sent = study.enrol("central", rows_of("central")).sent_log().read()[0]
    (facts,) = (each.facts for each in sent if each.kind == "statistics")
    assert facts["inputs"][0]["moments"] == vars(
        read_cohorts(Path("state/aggregator"))[0].summary.inputs[0].moments
    )

    with (
        pytest.raises(InputError, match="not those with which"),
        study.serving(study={"missing": {"age": ["0"]}}),
    ):
        pass
    Path("state/aggregator/schema.json").unlink()
    with pytest.raises(FormatError, match="has checkpoints, and lacks the schema"), study.serving():
        pass


def test_round_1_includes_a_site_that_joins_while_the_others_are_looked_up(study, monkeypatch):
    look_up, looking = Coordinator.look_up, threading.Event()

    async def slowly(self, client_ids):
        if len(client_ids := list(client_ids)) == 2 and not looking.is_set():
            looking.set()
            while "hillside" not in self.members:
                await asyncio.sleep(0.05)
        return await look_up(self, client_ids)

    monkeypatch.setattr(Coordinator, "look_up", slowly)
    fedwarden(START)
    with study.serving(rounds=1):
        study.invite(*(sites := ("central", "harbour", "hillside")))
        for preparing in [study.prepare(site, rows_of(site)) for site in sites]:
            preparing.result()
        early = [study.train(site, rows_of(site)) for site in sites[:2]]
        wait_until(looking.is_set)
        for running in [*early, study.train("hillside", rows_of("hillside"))]:
            running.result()
        assert study.status().history[0].updates == 3


def test_a_site_that_cannot_take_part_is_told_why_and_so_is_the_coordinator(study):
    fedwarden(START)
    whole = rows_of("hillside")
    with study.serving():
        study.invite("central", "hillside", "tiny")
        waiting = study.prepare("central", rows_of("central"))
        with pytest.raises(
            InputError, match="has 9 rows to train on, and this site's min_rows is 10"
        ):
            study.prepare("tiny", whole[:9]).result()
        with pytest.raises(InputError, match="has no column 'age'"):
            study.prepare(
                "hillside", [{k: v for k, v in row.items() if k != "age"} for row in whole]
            ).result()
        assert study.status().findings == (
            "'hillside' has a table that lacks 'age'.",
            "'tiny' has fewer training rows than its min_rows, and takes no part.",
        )
        listed = fedwarden("sent --config", study.away / "hillside" / CONFIG).out
        assert "That this site has a table that lacks 'age'." in " ".join(listed.split())
        with pytest.raises(InputError, match="'days' holds numbers, but also 'see Smith' in row 2"):
            study.prepare("hillside", [whole[0] | {"days": "see Smith"}, *whole[1:]]).result()
        assert "the type of 'days' in doubt" in study.status().findings[0]
        assert "Smith" not in Path("state/aggregator/cohorts.json").read_text()
        assert not waiting.done()
        assert study.prepare("hillside", whole).result()[0] == waiting.result()[0]


def test_a_table_that_grew_by_one_row_is_not_summarised_again(study):
    fedwarden(START)
    rows = rows_of("central")
    with study.serving(quorum=1):
        study.invite("central")
        told = []
        for size in (400, 401, 410):
            study.prepare("central", rows[:size]).result()
            told.append(read_cohorts(Path("state/aggregator"))[0].rows)
    assert told == [400, 400, 410]


def test_an_aggregator_that_forgets_a_summary_gets_no_second_one_to_subtract(study):
    fedwarden(START)
    rows, state = rows_of("central"), Path("state/aggregator")
    with study.serving(quorum=1):
        study.invite("central")
        study.prepare("central", rows[:400]).result()
    first = read_cohorts(state)
    (state / "cohorts.json").unlink()
    with study.serving(quorum=1):
        study.prepare("central", rows[:401]).result()
    assert read_cohorts(state) == first
    with (
        study.serving(quorum=1, study={"numeric": ["age"]}),
        pytest.raises(InputError, match="summarised 400 rows, and its table now has 401"),
    ):
        study.prepare("central", rows[:401]).result()


def with_classes(rows, *names):
    changed = [row | {"readmitted": name} for row, name in zip(rows, names, strict=False)]
    return changed + rows[len(names) :]


def test_a_class_that_a_site_was_bound_to_withhold_does_not_stop_it(study):
    fedwarden(START)
    rows = with_classes(rows_of("central"), *["deceased"] * 15)
    marked = with_classes(rows_of("harbour"), *["deceased"] * 12)
    marked = [row | {"split": "train" if n % 4 else "test"} for n, row in enumerate(marked)]
    with study.serving():
        study.invite("central", "harbour")
        waiting = [study.prepare("central", rows, min_rows=20), study.prepare("harbour", marked)]
        assert {each.result()[0].classes for each in waiting} == {("no", "yes")}


def test_rows_of_rare_classes_do_not_count_towards_min_rows(study):
    fedwarden(START)
    with study.serving(quorum=1):
        study.invite("central")
        study.prepare("central", rows_of("central")).result()
        study.invite("tiny")
        rows = with_classes(rows_of("harbour")[:10], *["deceased"] * 9)
        with pytest.raises(InputError, match="too few rows to train on: 1,"):
            study.train("tiny", rows).result()


def test_a_withdrawn_sites_statistics_play_no_part(study):
    fedwarden(START)
    with study.serving():
        study.invite("central", "harbour", "hillside")
        odd = study.prepare("hillside", with_classes(rows_of("hillside"), *["Y"] * 50))
        waiting = study.prepare("central", rows_of("central"))
        wait_until(lambda: study.status().waiting_for.startswith("2 of 3 sites"))
        assert fedwarden("invite --withdraw hillside").code == 0
        study.prepare("harbour", rows_of("harbour")).result()
        assert waiting.result()[0].classes == ("no", "yes")
        assert odd.exception() is not None
    assert [each.site for each in read_cohorts(Path("state/aggregator"))] == ["central", "harbour"]


def test_the_card_tells_of_a_finding_that_a_site_has_corrected(study):
    fedwarden(START)
    tables = {site: rows_of(site) for site in make_patients.HOSPITALS}
    with study.serving(rounds=1):
        study.invite(*tables)
        first = tables | {"central": rows_of("central", **INVERTED)}
        for running in [study.prepare(*each) for each in first.items()]:
            running.result()
        study.prepare("central", tables["central"]).result()
        for running in [study.train(*each) for each in tables.items()]:
            running.result()
        assert study.status().findings == ()
    assert fedwarden("card card.html").code == 0
    page = Path("card.html").read_text()
    assert "central disagrees with 3 of the 3" in page.split("has since corrected")[1]
    assert "Nothing was found." not in page


def test_what_the_statistics_leave_open_is_settled_in_the_settings(study):
    fedwarden(START)
    outcome = {"readmitted": {"yes": "died", "no": "survived"}.get}
    with study.serving():
        study.invite("central", "harbour")
        waiting = [study.prepare(site, rows_of(site, **outcome)) for site in ("central", "harbour")]
        wait_until(lambda: "--positive died or --positive survived" in study.status().problem)
    with study.serving(study={"positive": "died"}):
        assert {each.result()[0].classes for each in waiting} == {("survived", "died")}


@pytest.mark.parametrize(
    ("labels", "kind"),
    [("--label creatinine", "numbers"), ("--label days --label readmitted", "survival")],
)
def test_the_sites_labels_decide_the_task(study, labels, kind):
    fedwarden(f"init . --columns columns.csv {labels}")
    with study.serving(rounds=1):
        study.invite("central", "harbour")
        for running in [study.train(site, rows_of(site)) for site in ("central", "harbour")]:
            running.result()
        assert study.status().history[0].accepted == 2
    assert read_schema("state/aggregator/schema.json").kind == kind


def test_stored_statistics_of_version_1_open():
    Path("state").mkdir()
    shutil.copy(FIXTURES / "cohorts-1.json", "state/cohorts.json")
    found = {
        one.site: (one.rows, [each.code for each in one.findings])
        for one in read_cohorts(Path("state"))
    }
    assert found == {
        "central": (480, []),
        "harbour": (320, []),
        "hillside": (240, ["inverted_label"]),
        "tiny": (None, ["too_few_rows"]),
    }
    Path("state/cohorts.json").write_text('{"format": "fedwarden-cohorts", "version": 2}')
    with pytest.raises(FormatError, match="has format version 2"):
        read_cohorts(Path("state"))
    Path("state/cohorts.json").write_text('{"format": "fedw')
    with pytest.raises(FormatError, match="is damaged"):
        read_cohorts(Path("state"))


def test_the_aggregator_needs_neither_torch_nor_a_table_reader_for_a_study():
    program = (
        "import sys, fedwarden_aggregator.service, fedwarden_cli.cohorts;"
        "print(sorted({'torch', 'pyarrow'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
