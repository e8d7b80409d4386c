"""The section on what left the sites."""

from collections.abc import Collection, Iterator
from xml.etree.ElementTree import Element

from fedwarden.wording import some_of
from fedwarden_operator.card.facts import CardFacts, Origin
from fedwarden_operator.card.markup import bullets, element, paragraph, table
from fedwarden_operator.formatting import count


def disclosure(facts: CardFacts) -> Iterator[Element]:
    if facts.origin is Origin.REHEARSAL:
        yield paragraph(
            "This was a rehearsal, so every site's rows lay on the server's machine. The table "
            "shows what the sites sent while training, as they would in a real study."
        )
    else:
        yield paragraph(
            "A site's program sends the server no row. The table shows what the server received. "
            "Each site has its own record, which the command ",
            element("code", "fedwarden sent"),
            " lists there.",
        )
    yield table(["What", "From", "It holds"], _received(facts), "prose")
    yield element("h3", "How it was protected")
    yield bullets(_protection(facts))


def _received(facts: CardFacts) -> Iterator[list[str]]:
    def row(what: str, sites: Collection[str], holds: str) -> list[list[str]]:
        return [[what, count(len(sites), "site"), holds]] if sites else []

    held_out = facts.summary.held_out.sites if facts.summary.held_out else {}
    all_masked = facts.reviews.masked == facts.reviews.sent.total()
    yield from row(
        "A request to join", facts.standings, "The site's name, and how it encodes its data"
    )
    yield from row(
        "Column statistics, before training",
        [name for name, cohort in facts.cohorts.items() if cohort.summary],
        "Counts of rows, gaps and categories, means, spreads, quartiles, and each column's "
        "correlation with the label",
    )
    yield from row(
        "Image statistics, on joining", facts.screenings, "A few numbers on the images' texture"
    )
    yield from row(
        f"{count(facts.reviews.sent.total(), 'model update')}, in all rounds",
        facts.reviews.sent,
        f"The model's weights after training at the site{', masked' * all_masked}, its number of "
        "rows, and figures such as its loss"
        + ", which a site with a privacy budget withholds"
        * bool(facts.privacy),
    )
    yield from row("The state of a privacy budget", facts.privacy, "The ε spent, and the noise")
    yield from row("Scores, after a round", held_out, "The number of held-out rows, and metrics")
    yield from row(
        "An evaluation, after the last round",
        facts.finals,
        "Counts by class, metrics with intervals, calibration, and the comparison of three models",
    )


def _protection(facts: CardFacts) -> Iterator[str]:
    limits = {each.min_rows for each in facts.finals.values()}
    limits |= {each.summary.min_rows for each in facts.cohorts.values() if each.summary}
    if limits:
        rows = f"{min(limits)}" + f" to {max(limits)}" * (len(limits) > 1)
        yield f"Sites withheld figures that rest on fewer than {rows} rows, by their own account."
    if local := [name for name, each in facts.finals.items() if each.keeps_local]:
        yield f"Parts of the model stayed at these sites: {some_of(local)}."
    if facts.encrypted:
        yield "Connections were encrypted, and both ends showed a certificate (mutual TLS)."
    elif facts.origin is not Origin.REHEARSAL:
        yield "fedwarden did not encrypt the connections, nor check who the sites were."
    if facts.reviews.with_clean_set:
        yield "The server held a clean set of rows, which count as training data of the model."
    yield from _updates_seen(facts)


def _updates_seen(facts: CardFacts) -> Iterator[str]:
    masked, plain = facts.reviews.masked, facts.reviews.sent.total() - facts.reviews.masked
    if masked:
        yield (
            f"Secure aggregation hid {count(masked, 'update')}. The servers saw their sums, and "
            "measurements of each. That holds only if two parties ran the aggregator and the "
            "detector and did not collude, which this card cannot attest."
        )
    if plain or not masked:
        which = count(plain, "other update") if masked else "each site's update"
        yield f"The server saw {which}."
    yield (
        "The next section says which updates had noise."
        if facts.privacy
        else "Updates and the model can reveal something of the rows behind them, and this card "
        "attests no differential privacy."
    )
