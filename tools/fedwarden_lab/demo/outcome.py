"""What the defence did to each site, set beside the truth about that site."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fedwarden.stores import Store
from fedwarden.verdicts import Reason, Ruling, Standing
from fedwarden_lab.demo.sites import Site, SiteKind


@dataclass(frozen=True)
class SiteOutcome:
    """One site at the end of the defended run."""

    site: str
    truth: SiteKind
    examples: int
    standing: Standing
    updates: int
    rejected: int
    reasons: tuple[Reason, ...]
    """The screen's if it refused the site's data, else those of its first rejected update."""

    @property
    def kept_out(self) -> bool:
        return self.standing is not Standing.ACTIVE

    @property
    def flagged(self) -> bool:
        return self.kept_out or self.rejected > 0


def site_outcomes(sites: Sequence[Site], store: Store, federation: str) -> list[SiteOutcome]:
    snapshot = store.read(federation, [site.name for site in sites])
    rulings = list(_rulings(store, federation))

    def outcome_of(site: Site) -> SiteOutcome:
        verdicts = [each.verdicts[site.name] for each in rulings if site.name in each.verdicts]
        rejected = [verdict for verdict in verdicts if not verdict.accepted]
        reasons = rejected[0].reasons if rejected else snapshot.screenings[site.name].reasons
        standing, examples = snapshot.standing(site.name), len(site.samples)
        return SiteOutcome(
            site.name, site.kind, examples, standing, len(verdicts), len(rejected), reasons
        )

    return [outcome_of(site) for site in sites]


def totals(sites: Sequence[SiteOutcome]) -> dict[str, int]:
    honest = [site for site in sites if site.truth is SiteKind.HONEST]
    poisoners = [site for site in sites if site.truth is SiteKind.POISONER]
    faulty = [site for site in sites if site.truth in (SiteKind.BLURRED, SiteKind.NOISY)]
    return {
        "poisoners": len(poisoners),
        "poisoners_kept_out": sum(site.kept_out for site in poisoners),
        "faulty": len(faulty),
        "faulty_kept_out": sum(site.kept_out for site in faulty),
        "honest": len(honest),
        "honest_kept_out": sum(site.kept_out for site in honest),
        "honest_flagged": sum(site.flagged for site in honest),
        "honest_updates": sum(site.updates for site in honest),
        "honest_updates_rejected": sum(site.rejected for site in honest),
    }


def _rulings(store: Store, federation: str) -> Iterator[Ruling]:
    after = 0
    while entries := store.history(federation, after):
        yield from (entry.event for entry in entries if isinstance(entry.event, Ruling))
        after = entries[-1].revision
