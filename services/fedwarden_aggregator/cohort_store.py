"""What a study's sites have said of their tables: `cohorts.json` in the state folder."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from google.protobuf.json_format import MessageToDict, ParseDict, ParseError

from fedwarden.cluster.folder import writing
from fedwarden.data.statistics.findings import Cohort, Finding, compare_sites
from fedwarden.data.statistics.messages import OBSTACLE, SUMMARY
from fedwarden.data.statistics.summary import Obstacle, TableSummary
from fedwarden.errors import FormatError, InputError, check_format
from fedwarden.files import write_atomically
from fedwarden.v1 import statistics_pb2 as pb

COHORTS = "cohorts.json"
SCHEMA = "schema.json"
_FORMAT = "fedwarden-cohorts"
_VERSION = 1


@dataclass(frozen=True)
class Answers:
    """Each site's latest answer to the plan that `plan_id` names."""

    plan_id: str = ""
    sites: Mapping[str, TableSummary | Obstacle] = field(default_factory=dict)

    @property
    def summaries(self) -> dict[str, TableSummary]:
        found = sorted(self.sites.items())
        return {site: each for site, each in found if isinstance(each, TableSummary)}

    def cohorts(self) -> tuple[Cohort, ...]:
        findings, cohorts = compare_sites(self.summaries), []
        for site, answer in sorted(self.sites.items()):
            if isinstance(answer, TableSummary):
                cohorts.append(Cohort(site, answer.rows, findings[site], answer))
            else:
                finding = Finding(answer.code, next(iter(answer.columns), ""), answer.message())
                cohorts.append(Cohort(site, None, (finding,), None))
        return tuple(cohorts)


def read_cohorts(state_dir: Path) -> tuple[Cohort, ...]:
    """By site, and none where no site has answered. It takes no lock, and writes nothing."""
    return read_answers(state_dir).cohorts()


def sentences(cohorts: tuple[Cohort, ...]) -> tuple[str, ...]:
    return tuple(f"{one.site!r} {each.message}" for one in cohorts for each in one.findings)


def read_answers(state_dir: Path) -> Answers:
    path = state_dir / COHORTS
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] != _FORMAT:
            raise ValueError("it is of another format")
        check_format(stored["version"], _VERSION, str(path))
        sites = {
            site: SUMMARY.decode(ParseDict(each["summary"], pb.TableSummary()))
            if "summary" in each
            else OBSTACLE.decode(ParseDict(each["obstacle"], pb.Obstacle()))
            for site, each in stored["sites"].items()
        }
        return Answers(stored["plan_id"], sites)
    except FileNotFoundError:
        return Answers()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, KeyError, TypeError, AttributeError, ParseError) as error:
        raise FormatError(
            f"{path} is damaged ({error}). Restore it, or delete it: each site sends its "
            "statistics again when it next starts."
        ) from error


def write_answers(state_dir: Path, answers: Answers) -> None:
    sites = {
        site: {"summary": MessageToDict(SUMMARY.encode(each), preserving_proto_field_name=True)}
        if isinstance(each, TableSummary)
        else {"obstacle": MessageToDict(OBSTACLE.encode(each))}
        for site, each in sorted(answers.sites.items())
    }
    stored = {"format": _FORMAT, "version": _VERSION, "plan_id": answers.plan_id, "sites": sites}
    with writing(path := state_dir / COHORTS):
        write_atomically(path, json.dumps(stored, indent=1).encode(), durable=True)
