"""A coordinator who invites, and sites that join, through the commands and over real sockets."""

import signal
from contextlib import chdir, closing
from unittest.mock import patch

from benchmarks.ports import free_address

from fedwarden import TLS
from fedwarden.config.settings import load_settings
from fedwarden_aggregator.checkpoints import Model, save_model
from fedwarden_aggregator.settings import AggregatorSettings
from fedwarden_cli.invite import create_authority
from fedwarden_cli.servers import serve_all
from fedwarden_detector.settings import DetectorSettings
from fedwarden_reputation.settings import ReputationSettings
from fedwarden_worker.session import Session
from fedwarden_worker.settings import WorkerSettings
from support.commands import fedwarden
from support.federation import INITIAL
from support.serving import in_thread


class Coordinator:
    """A project in `folder`, whose model is that of `support.federation`."""

    def __init__(self, folder, certificate_days=365, rounds=2):
        folder.mkdir()
        self.folder, self.address, self.config = folder, free_address(), folder / "fedwarden.toml"
        self.sites = folder / "certs/sites"
        save_model(folder / "initial.safetensors", Model(INITIAL))
        tls = create_authority(folder, self.address).replace(
            "[aggregator.enrolment]",
            f"[aggregator.enrolment]\ncertificate_days = {certificate_days}",
        )
        self.config.write_text(
            f'[aggregator]\nlisten = "{self.address}"\ninitial_model = "initial.safetensors"\n'
            f"rounds = {rounds}\nstop_seconds = 0\n"
            '[detector]\nlisten = "127.0.0.1:0"\n'
            f'[reputation]\nlisten = "127.0.0.1:0"\nsqlite_path = "reputation.sqlite"\n{tls}'
        )

    def __call__(self, line, *more):
        with chdir(self.folder):
            return fedwarden(line, *more)

    def settings(self):
        return load_settings(AggregatorSettings, "aggregator", self.config)

    def serving(self):
        detector = load_settings(DetectorSettings, "detector", self.config)
        reputation = load_settings(ReputationSettings, "reputation", self.config)
        return in_thread(serve_all(self.settings(), detector, reputation))

    def invite(self, site):
        """The text of a new invitation."""
        result = self("invite --out - --", site)
        assert result.code == 0, result
        return result.out


class Hospital:
    """A folder with an invitation and a table."""

    JOIN = "join site.invitation --data rows.csv --enrol-only"

    def __init__(self, folder, invitation):
        folder.mkdir()
        self.folder, self.invitation = folder, folder / "site.invitation"
        self.invitation.write_text(invitation)
        (folder / "rows.csv").write_text("age,ill\n" + "61,1\n48,0\n" * 10)
        self.tls = TLS(*(folder / "certs" / name for name in ("ca.crt", "tls.crt", "tls.key")))

    def join(self, line=JOIN):
        handler = signal.getsignal(signal.SIGTERM)
        try:
            # With the process's logging set up, servers on other threads would log into its output.
            with chdir(self.folder), patch("fedwarden_cli.join.configure_logging"):
                return fedwarden(line)
        finally:
            signal.signal(signal.SIGTERM, handler)

    def settings(self):
        return load_settings(WorkerSettings, "worker", self.folder / "fedwarden.toml")

    def call(self):
        """One call as a worker, under its own id, which raises if it is not let in."""
        own = self.settings()
        with closing(Session(own.aggregator, own.client_id, self.tls, 120)) as session:
            return session.join(None, [])
