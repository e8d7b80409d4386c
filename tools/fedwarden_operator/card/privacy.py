"""The section on differential privacy: each site's ε, and what it does not cover."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from fedwarden.wire.privacy import UPDATES, rounded_up
from fedwarden.wording import some_of
from fedwarden_operator.card.facts import CardFacts, Origin
from fedwarden_operator.card.markup import bullets, element, note, paragraph, table
from fedwarden_operator.formatting import count
from fedwarden_operator.privacy import privacy_table


def privacy_summary(facts: CardFacts) -> str:
    whole = [each for each in facts.privacy.values() if UPDATES not in each.uncovered]
    if not whole:
        return ""
    return (
        f"The updates of {len(whole)} of {count(len(facts.standings), 'site')}, at ε ≤ "
        f"{rounded_up(max(each.epsilon for each in whole))} and "
        f"δ ≤ {max(each.delta for each in whole):g}"
    )


def privacy(facts: CardFacts) -> Iterator[Element]:
    yield paragraph(
        "These sites trained by DP-SGD, which clips each row's gradient and adds noise. Adding or "
        "removing one training row changes the chance of any outcome of a site's updates by at "
        "most a factor of exp(ε), plus δ. That holds for the model and the verdicts too."
    )
    found = privacy_table(facts.privacy)
    yield table(found.header, found.rows, "figures")
    yield note(
        "The figures are the sites' own, and the server cannot check them. They count every step "
        "in a site's ledger, including later rounds, rolled-back ones and other federations. "
        "Noise is the multiple of the clipping norm."
    )
    yield element("h3", "What ε does not cover")
    yield bullets(_uncovered(facts))


def _uncovered(facts: CardFacts) -> Iterator[str]:
    if others := [name for name in facts.standings if name not in facts.privacy]:
        yield f"These sites claim no differential privacy: {some_of(others)}."
    if any(each.uncovered for each in facts.privacy.values()):
        yield "What the table marks as outside ε left that site without noise."
    yield (
        "Each site's declared number of rows, its class names, and the times at which it "
        "answered are treated as public."
    )
    yield "The unit is a row. A person with several rows has a weaker guarantee."
    if facts.reviews.with_clean_set:
        yield "The rows of the server's clean set have no guarantee."
    if facts.origin is Origin.REHEARSAL:
        yield "In a rehearsal, the server's own files may have been made from the sites' rows."
