"""What a study's sites have said of their tables: `cohorts.json` in the state folder."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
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
    corrected: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """By site, the messages of the findings that a later summary of its own put right."""

    def with_answer(self, site: str, answer: TableSummary | Obstacle) -> "Answers":
        answers = replace(self, sites={**self.sites, site: answer})
        if site not in self.summaries or self.sites[site] == answer:
            return answers
        left = {each.code for each in compare_sites(answers.summaries).get(site, ())}
        gone = [
            each.message for each in compare_sites(self.summaries)[site] if each.code not in left
        ]
        messages = tuple(dict.fromkeys([*self.corrected.get(site, ()), *gone]))
        return replace(answers, corrected={**self.corrected, site: messages})

    def without(self, names: Collection[str]) -> "Answers":
        return replace(self, sites={site: a for site, a in self.sites.items() if site not in names})

    @property
    def summaries(self) -> dict[str, TableSummary]:
        found = sorted(self.sites.items())
        return {site: each for site, each in found if isinstance(each, TableSummary)}

    def cohorts(self) -> tuple[Cohort, ...]:
        findings, cohorts = compare_sites(self.summaries), []
        for site, answer in sorted(self.sites.items()):
            if isinstance(answer, TableSummary):
                standing = {each.message for each in findings[site]}
                corrected = tuple(m for m in self.corrected.get(site, ()) if m not in standing)
                cohorts.append(Cohort(site, answer.rows, findings[site], answer, corrected))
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
        corrected = {
            site: tuple(each.get("corrected", ())) for site, each in stored["sites"].items()
        }
        return Answers(stored["plan_id"], sites, corrected)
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
    sites: dict[str, dict[str, object]] = {
        site: {"summary": MessageToDict(SUMMARY.encode(each), preserving_proto_field_name=True)}
        if isinstance(each, TableSummary)
        else {"obstacle": MessageToDict(OBSTACLE.encode(each))}
        for site, each in sorted(answers.sites.items())
    }
    for site in sites:
        if corrected := answers.corrected.get(site):
            sites[site]["corrected"] = corrected
    stored = {"format": _FORMAT, "version": _VERSION, "plan_id": answers.plan_id, "sites": sites}
    with writing(path := state_dir / COHORTS):
        write_atomically(path, json.dumps(stored, indent=1).encode(), durable=True)
