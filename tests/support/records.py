"""Records with every field set, for the tests of stores."""

from fedwarden.stores.beta import Beta
from fedwarden.stores.records import Change, ClientRecord, Entry, FederationRecord
from fedwarden.verdicts import Mode, Reason, Ruling, Screening, Standing, Verdict

AWKWARD_IDS = ("Hôpital Nord", "a:b/../c", "<b>x</b>", "=1+1", "18446744073709551615")
RECORD = ClientRecord(Beta(2.5, 0.125), 3, 0, 9, True, {"trend": b"\x00\xff\x01", "none": b""})
SCREENING = Screening(False, (Reason("blurred", "It is blurred."),), 0.9, 0.5, (1.0, 2.5))


def review_entry(revision, names=("a",)):
    reasons = (Reason("low_cosine", "Its cosine is low."),)
    figures = (0.0, 0.5, 0.25, 0.3, Standing.PROBATION, 0.125, {"cosine": (-0.5,)}, 0.375)
    verdicts = {name: Verdict(name, False, reasons, *figures) for name in names}
    ruling = Ruling(
        *(f"request-{revision}", revision, "triguard", Mode.CLEAN_SET, True, verdicts, reasons),
        buffers=("b",),
        coefficients=(0.0, -1 / 3),
    )
    return Entry(revision, 1000.5 + revision, ruling, f"digest-{revision}")


def review_change(revision, names=("a",)):
    """The commit that makes `revision`."""
    federation = FederationRecord(revision, revision, "triguard", 1, {"norm": b"\x80"})
    clients = dict.fromkeys(names, RECORD)
    return Change(revision - 1, federation, clients, (review_entry(revision, names),))
