"""The card as one HTML file, without scripts, that loads nothing."""

from collections.abc import Iterator, Mapping
from xml.etree.ElementTree import Element, tostring

from fedwarden.wording import some_of
from fedwarden_operator.card.calibration import calibration
from fedwarden_operator.card.defence import defence, defence_summary
from fedwarden_operator.card.disclosure import disclosure
from fedwarden_operator.card.facts import CardFacts, Origin
from fedwarden_operator.card.markup import Content, element, note, section, table
from fedwarden_operator.card.performance import benefit, benefit_summary, performance
from fedwarden_operator.card.privacy import privacy, privacy_summary
from fedwarden_operator.card.sites import sites
from fedwarden_operator.formatting import count, utc_time
from fedwarden_operator.page import asset

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_MOST_NAMES = 60


def render_card(facts: CardFacts) -> str:
    (style := Element("style")).text = asset("card.css")
    head = element(
        "head",
        element("meta", charset="utf-8"),
        element("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        element("title", f"Model card: {facts.federation}"),
        element("link", rel="icon", href="data:,"),
        style,
    )
    body = element(
        "body",
        element("header", *_heading(facts)),
        section("model", "The model", _model(facts)),
        section("sites", "The sites", sites(facts)),
        section("performance", "How well it does at each site", performance(facts)),
        section("benefit", "Whether joining paid", benefit(facts)),
        section("calibration", "Calibration", calibration(facts)),
        section("defence", "The defence against poisoned updates", defence(facts)),
        section("disclosure", "What left the sites", disclosure(facts)),
        *([section("privacy", "Differential privacy", privacy(facts))] if facts.privacy else []),
        section("settings", "Settings and versions", _settings(facts)),
    )
    page = tostring(element("html", head, body, lang="en"), "unicode", method="html")
    return f"<!doctype html>\n{page}\n"


def _heading(facts: CardFacts) -> Iterator[Element]:
    yield element("h1", "Model card")
    yield note(f"Federation “{facts.federation}”. Written {utc_time(facts.written)}.")
    if facts.origin is Origin.REHEARSAL:
        text = " The rows of all sites lay on one machine, the server's."
        yield element("p", element("strong", "This was a rehearsal."), text, style="caution")
    if not facts.finished:
        text = f" So far it has run for {count(facts.last_round, 'round')}."
        yield element("p", element("strong", "Training has not finished."), text, style="caution")


def _model(facts: CardFacts) -> Iterator[Element]:
    model, used = facts.model, len(+facts.reviews.merged)
    chosen = f", the best by {facts.chosen_by}" if facts.chosen_by else ""
    rows: dict[str, Content] = {
        "Predicts": some_of(facts.labels, _MOST_NAMES),
        "Classes": some_of(facts.classes, _MOST_NAMES),
        "From the columns": some_of(facts.inputs, _MOST_NAMES),
        "Trained by": f"{count(used, 'site')}, by federated learning" if used else "",
        "Round": f"{facts.summary.round} of {facts.last_round}{chosen}",
        "Joining": benefit_summary(facts.finals, facts.min_cases),
        "Defence": defence_summary(facts),
        "Differential privacy": privacy_summary(facts),
        "File": f"{model.values:,} values in {count(model.tensors, 'tensor')}, {model.size:,} bytes"
        + ", of only the tensors that rounds carry" * (not model.whole),
        "Written by": element("code", model.command),
        "SHA-256": element("code", model.sha256, id="sha256"),
    }
    yield _pairs(rows)
    yield note(
        f"A figure that rests on fewer than {facts.min_cases} cases is withheld throughout, as is "
        "one that a site chose not to send."
    )


def _settings(facts: CardFacts) -> Iterator[Element]:
    yield element("div", _pairs(facts.settings), _pairs(facts.versions), style="columns")
    yield note(
        "These are the server's, as they were when the card was written. A real site has settings "
        "and versions of its own."
    )


def _pairs(pairs: Mapping[str, Content]) -> Element:
    return table((), ([key, value] for key, value in pairs.items() if value != ""), "pairs")
