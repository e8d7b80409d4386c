"""Passwords and keys reach neither a log, at any level, nor a caller."""

from contextlib import closing

import pytest

from fedwarden import UnavailableError
from fedwarden.stores.remote import RemoteStore
from fedwarden_reputation.settings import ReputationSettings
from fedwarden_serving.processes import ServiceProcess
from support.certs import Certs, tls_variables
from support.commands import fedwarden
from support.records import review_change
from support.redis_server import RedisServer
from support.waiting import wait_until

PASSWORD = "hunter2-hunter2"


@pytest.fixture
def own_logging(monkeypatch):
    """`serve` would redirect the logs of the whole test process."""
    monkeypatch.setattr("fedwarden_cli.serve.configure_logging", lambda config: None)


@pytest.mark.parametrize(("given_in", "style"), [("url", "json"), ("password", "text")])
def test_a_debug_log_holds_no_secret_while_redis_works_refuses_and_dies(tmp_path, given_in, style):
    certs, log = Certs(tmp_path / "ca"), tmp_path / "log"
    tls = certs.issue("reputation", "service")
    files = ["--tls-cert-file", tls.cert, "--tls-key-file", tls.key, "--tls-ca-cert-file", tls.ca]
    redis = RedisServer(tmp_path / "redis", *files, "--requirepass", PASSWORD, tls=True)
    settings = {"url": redis.url, "ca": tls.ca, "cert": tls.cert, "key": tls.key}
    settings[given_in] = (
        redis.url.replace("//", f"//:{PASSWORD}@") if given_in == "url" else PASSWORD
    )
    env = {f"FEDWARDEN_REPUTATION__REDIS_{key.upper()}": str(v) for key, v in settings.items()}
    env |= tls_variables("reputation", tls)
    env |= {"FEDWARDEN_LOG__LEVEL": "debug", "FEDWARDEN_LOG__FORMAT": style}

    def refusal(cause):
        with closing(RemoteStore(address, tls=tls, timeout=0.3)) as store:
            with pytest.raises(UnavailableError) as failure:
                store.client_ids("default")
            return cause in str(failure.value) and str(failure.value)

    with (
        redis,
        ServiceProcess("reputation", "--listen", "127.0.0.1:0", log=log, env=env) as service,
    ):
        address = service.wait_ready(tls=tls)
        with closing(RemoteStore(address, tls=tls)) as store:
            store.commit("default", review_change(1))
        redis.stop()
        seen = wait_until(lambda: refusal("refused"))
        redis.command += ["--requirepass", "another"]
        redis.start()
        seen += wait_until(lambda: refusal("password"))
    seen += log.read_text()
    assert "ReputationService.Commit" in seen
    assert PASSWORD not in seen
    assert tls.key.read_text().splitlines()[1] not in seen


@pytest.mark.usefixtures("own_logging")
@pytest.mark.parametrize(
    "line",
    [
        f'redis_pasword = "{PASSWORD}"',
        f'redis_password = ["{PASSWORD}"]',
        f"redis_password = {PASSWORD}",
        f'redis_url = "redis://:{PASSWORD}/x@127.0.0.1"',
        f'redis_url = "{PASSWORD}"',
        f'redis_url = "redis://:{PASSWORD}"',
        f'listen = "redis://:{PASSWORD}@127.0.0.1:1"',
    ],
)
def test_a_mistake_in_the_settings_is_reported_without_the_password(tmp_path, line):
    (config := tmp_path / "settings.toml").write_text(f"[reputation]\n{line}\n")
    assert PASSWORD not in fedwarden("serve reputation -c", config).refusal


def test_printed_settings_hide_the_password():
    settings = ReputationSettings(redis_url=f"redis://:{PASSWORD}@h", redis_password=PASSWORD)
    assert PASSWORD not in f"{settings} {settings!r} {settings.model_dump_json()}"
