"""The section on what the defence looked for, what it found, and what it did not look for."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element

from fedwarden.policies import AcceptAll, Hardened, TriGuard
from fedwarden.wording import some_of
from fedwarden_operator.card.facts import CardFacts
from fedwarden_operator.card.markup import bullets, element, note, paragraph, table
from fedwarden_operator.formatting import count, utc_time

_MALFORMED = (
    *("missing_tensor", "extra_tensor", "wrong_shape", "wrong_dtype", "unreadable"),
    *("non_finite", "too_large", "negative_variance", "bad_count", "no_examples", "bad_mask"),
)
_FORGED = ("backwards", "lopsided", "copied", "outsized")
_REMEDIES = {
    "clipped": "scaled down",
    "count_capped": "counted with fewer rows than claimed",
    "weight_capped": "limited to half of the sum",
    "downweighted": "given less than half the usual weight",
    "repaired": "corrected in part, as is routine between unlike sites",
    "low_cosine": "shortlisted",
}
"""What was done to an update with this reason. The other reasons reject it."""
_NEVER = (
    "Bias: whether the model is fair to groups of people, or fit for any use.",
    "Whether the sites' counts and figures are true, and their data lawfully collected.",
    "Attacks by a majority of the sites, or by the server itself.",
    "What the model reveals of the rows that it was trained on.",
)


class _Check(NamedTuple):
    """It ran in that many rounds. `why_not` explains the others."""

    what: str
    rounds: int
    codes: tuple[str, ...]
    why_not: str = ""


def defence(facts: CardFacts) -> Iterator[Element]:
    reviews = facts.reviews
    policies = " and ".join(f"“{name}”" for name in reviews.policies)
    if reviews.rounds:
        yield paragraph(f"Before each average, the policy {policies} reviewed the sites' updates.")
    if lost := facts.summary.round - reviews.rounds:
        text = f"The records of {count(lost, 'round')} are no longer stored, and are not counted."
        yield element("p", text, style="caution")
    if observed := reviews.rounds - reviews.enforced:
        text = f"In {count(observed, 'round')} the defence only observed, and did not act."
        yield element("p", text, style="caution")
    checks = list(_checks(facts))
    rows = [
        [c.what, f"{c.rounds} of {reviews.rounds}", _found(facts, c)] for c in checks if c.rounds
    ]
    if facts.screenings:
        refused = [name for name, each in facts.screenings.items() if not each.accepted]
        found = f"Refused: {some_of(refused)}" if refused else "Nothing"
        rows.append(["Blurred, noisy or blank images", "On joining", found])
    yield element("h3", "It looked for")
    yield table(["What", "Rounds", "Found"], rows, "prose")
    if reviews.backdoors:
        yield bullets(reviews.backdoors)
    yield note(
        "A finding is no proof of ill will: an honest site with unusual data can cause one. "
        "Finding nothing is no proof of safety, since some attacks pass these checks."
    )
    yield element("h3", "It did not look for")
    yield bullets([*_skipped(checks, reviews.rounds), *_NEVER])
    if reviews.actions:
        yield element("h3", "What operators did")
        acts = ([utc_time(at), a.kind, a.client_id, a.reason] for at, a in reviews.actions)
        yield table(["When", "Action", "Site", "Reason"], acts, "prose")


def _checks(facts: CardFacts) -> Iterator[_Check]:
    reviews, off = facts.reviews, set(facts.switched_off)
    hardened = reviews.policies[Hardened.name]
    yield _Check(
        "Malformed updates, such as those with invalid numbers", reviews.rounds, _MALFORMED
    )

    def of_hardened(
        what: str, parts: tuple[str, ...], codes: tuple[str, ...], *, clean: bool = False
    ) -> _Check:
        if not hardened:
            return _Check(what, 0, codes, f"that is part of the policy “{Hardened.name}”")
        if parts and off.issuperset(parts):
            return _Check(what, 0, codes, "the settings switch that off")
        if some := sorted(off.intersection(parts)):
            what += f" (without {', '.join(some)})"
        if clean and reviews.with_clean_set < hardened:
            why = "that needs a clean set, a sample of trusted rows at the server"
            return _Check(what, reviews.with_clean_set, codes, why)
        return _Check(what, hardened, codes, "another policy was in use")

    yield of_hardened("Forged updates: reversed, constructed, copied or huge", _FORGED, _FORGED)
    yield of_hardened(
        "Undue influence of one site", (), ("clipped", "count_capped", "weight_capped")
    )
    yield of_hardened(
        "Updates that contradict the others', as wrong labels do, or are otherwise doubtful",
        ("opposed",),
        ("downweighted",),
    )
    yield of_hardened(
        "Updates that make the model worse on trusted rows",
        ("harmful", "repair"),
        ("harmful", "repaired"),
        clean=True,
    )
    if rounds := reviews.policies[TriGuard.name]:
        yield _Check("Updates that point away from the mean", rounds, ("low_cosine",))
    searched = reviews.rounds - reviews.unsearched.total()
    what = "Backdoors: hidden inputs that force a prediction"
    yield _Check(what, searched, ("backdoor",), "; ".join(reviews.unsearched))


def _skipped(checks: list[_Check], rounds: int) -> Iterator[str]:
    for check in checks:
        if check.why_not and check.rounds < rounds:
            when = f", in {count(rounds - check.rounds, 'round')}" * bool(check.rounds)
            yield f"{check.what}{when}. {check.why_not[0].upper()}{check.why_not[1:]}."


def _found(facts: CardFacts, check: _Check) -> str:
    found = []
    for code in check.codes:
        if sites := facts.reviews.reasons.get(code, Counter()):
            done = _REMEDIES.get(code, f"rejected as “{code}”")
            which = some_of((f"{name}: {n}" for name, n in sites.most_common()), 6)
            found.append(f"{count(sites.total(), 'update')} {done} ({which})")
    if "backdoor" in check.codes and facts.reviews.backdoors:
        found.append(f"{count(len(facts.reviews.backdoors), 'backdoor')}, described below")
    return "; ".join(found) or "Nothing"


def defence_summary(facts: CardFacts) -> str:
    reviews = facts.reviews
    if not reviews.rounds:
        return "No record of its reviews is stored"
    if not reviews.enforced or reviews.policies.keys() == {AcceptAll.name}:
        return "Not in force: every well-formed update was used"
    judged = reviews.judged.total()
    text = f"It kept {judged - reviews.merged.total():,} of {judged:,} updates out of the model"
    if reviews.backdoors:
        return f"{text}, and found a backdoor"
    return text + ", and did not search for backdoors" * (
        reviews.unsearched.total() == reviews.rounds
    )
