"""Who has joined the federation, on what terms, and with which certificate."""

import asyncio
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace

import structlog

from fedwarden.errors import InputError
from fedwarden.recipe import Recipe
from fedwarden.verdicts import Screening
from fedwarden.wire.encoding import Encoding
from fedwarden.wire.privacy import PrivacyReport
from fedwarden_aggregator.detector_client import DetectorClient
from fedwarden_aggregator.journal import Journal
from fedwarden_aggregator.journal_rows import Member
from fedwarden_aggregator.presence import Presence
from fedwarden_aggregator.privacy_budgets import exhausted, privacy_reports
from fedwarden_aggregator.threads import ThreadPool
from fedwarden_serving.identity import Serial
from fedwarden_serving.revocation import Revocations

_log = structlog.get_logger()


class Membership:
    """The journal's members. It belongs to one event loop."""

    def __init__(
        self,
        journal: Journal,
        detector: DetectorClient,
        disk: ThreadPool,
        revocations: Revocations,
        absent_seconds: float,
    ) -> None:
        self._journal, self._detector, self._disk = journal, detector, disk
        self._members, self._revocations = journal.members(), revocations
        self.presence = Presence(self._members, absent_seconds, time.monotonic())
        self._recorded: dict[str, bool] = {}
        """Whether the store has each member as revoked, as far as is known."""
        self._recording = asyncio.Lock()

    def __contains__(self, client_id: str) -> bool:
        return client_id in self._members

    def __len__(self) -> int:
        return len(self._members)

    def evaluators(self) -> set[str]:
        """The members that can score a model."""
        return {name for name, member in self._members.items() if member.evaluates}

    def privacy(self) -> dict[str, PrivacyReport]:
        return privacy_reports(self._members)

    def exhausted(self) -> set[str]:
        """The members whose privacy budget does not cover another round."""
        return exhausted(self._members)

    def is_exhausted(self, client_id: str) -> bool:
        privacy = self._members[client_id].privacy if client_id in self._members else None
        return privacy is not None and privacy.exhausted

    async def report_privacy(self, client_id: str, report: PrivacyReport) -> None:
        """One that is no member reports again when it joins."""
        if member := self._members.get(client_id):
            await self._store(client_id, replace(member, privacy=report))

    def revoked(self) -> set[str]:
        """The members that last called with a certificate that is now revoked."""
        return set(filter(self.is_revoked, self._members))

    def is_revoked(self, client_id: str) -> bool:
        return client_id in self._members and self._members[client_id].serial in self._revocations

    async def join(
        self,
        client_id: str,
        serial: Serial | None,
        encoding: Encoding,
        recipe: Recipe | None,
        embedding: Sequence[float],
        privacy: PrivacyReport | None = None,
    ) -> Screening | None:
        """Make it a member, unless its encoding differs. A refusal by the screen is returned."""
        terms, screening = await self._detector.terms(), None
        if why := self._mismatch(client_id, encoding, terms.encoding):
            raise InputError(f"{client_id!r} cannot join: {why}")
        if terms.recipe is not None:
            if recipe is None:
                raise InputError("This federation screens its workers: joining needs an embedding.")
            screening = await self._detector.screen(client_id, embedding, recipe)
        evaluates = self._members.get(client_id, Member()).evaluates
        member = Member(evaluates, screening is not None, encoding, serial, privacy)
        await self._store(client_id, member)
        self.seen(client_id)
        return screening

    def _mismatch(self, client_id: str, encoding: Encoding, required: Encoding) -> str:
        """For what the detector does not name, the members' own encodings are the reference."""
        if why := encoding.mismatch(required, "the federation"):
            return why
        if rest := encoding.beyond(required):
            for name, member in self._members.items():
                if name != client_id and (why := rest.mismatch(member.encoding, "another member")):
                    return f"{why} If that member is wrong, give the detector the right setting."
        return ""

    async def update(
        self, client_id: str, serial: Serial | None, evaluates: bool | None = None
    ) -> None:
        """Note what a member's call shows: a renewed certificate, or whether it can score."""
        if member := self._members.get(client_id):
            able = member.evaluates if evaluates is None else evaluates
            await self._store(client_id, replace(member, serial=serial, evaluates=able))

    async def _store(self, client_id: str, member: Member) -> None:
        if member != self._members.get(client_id):
            await self._disk.run(self._journal.put_member, client_id, member)
            self._members[client_id] = member
            self.seen(client_id)
        if self._recorded.get(client_id):  # It has a valid certificate again.
            await self.record_revocations()

    def seen(self, client_id: str) -> None:
        if client_id in self._members:
            self.presence.mark_seen(client_id, time.monotonic())

    async def record_revocations(self) -> None:
        """Tell the store who is revoked, since every standing is read from there."""
        async with self._recording:
            revoked = self.revoked()
            changes = {
                name: name in revoked
                for name in self._members
                if self._recorded.get(name) != (name in revoked)
            }
            if changes:
                await self._detector.record_revocations(changes)
                self._recorded |= changes

    async def drop_outdated(self, client_ids: Iterable[str] | None = None) -> bool:
        """Drop the members that joined before the present screen or encoding. They join again.

        It looks at all members by default, and returns whether it dropped any.
        """
        terms = await self._detector.terms()
        outdated = [
            name
            for name in (self._members if client_ids is None else client_ids)
            if (member := self._members.get(name))
            if (terms.recipe and not member.screened)
            or member.encoding.mismatch(terms.encoding, "the federation")
        ]
        if outdated:
            _log.info("members_asked_to_rejoin", count=len(outdated))
            await self._drop(outdated)
        return bool(outdated)

    async def after_lost_store(self) -> None:
        """The screen's refusals and the revocations may be gone, so both are made again."""
        self._recorded.clear()
        if (await self._detector.terms()).recipe is not None:
            await self._drop(list(self._members))

    async def _drop(self, client_ids: list[str]) -> None:
        await self._disk.run(self._journal.forget_members, client_ids)
        for name in client_ids:
            self._members.pop(name, None)
            self.presence.forget(name)
