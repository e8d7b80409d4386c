"""`fedwarden invite`: the one file that a site needs to join, and a new project's certificates."""

import ipaddress
import re
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import typer
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from fedwarden.config.addresses import is_loopback, split_address
from fedwarden.config.settings import load_settings
from fedwarden.errors import InputError, needs_extra
from fedwarden.files import write_atomically
from fedwarden.updates import check_id
from fedwarden_cli.options import Config
from fedwarden_operator.formatting import count
from fedwarden_serving.authority import CertificateAuthority
from fedwarden_serving.certificate_registry import CertificateRegistry
from fedwarden_serving.identity import Role
from fedwarden_serving.invitations import read_records
from fedwarden_serving.settings import EnrolmentSettings
from fedwarden_serving.site_authority import SiteAuthority

_AUTHORITY_DAYS = 3650
app = typer.Typer()


@app.command()
def invite(
    sites: Annotated[
        list[str] | None, typer.Argument(metavar="SITE...", help="Each site's name, its client id.")
    ] = None,
    config: Config = None,
    days: Annotated[
        int, typer.Option(min=1, max=365, help="For how many days the invitation can be used.")
    ] = 14,
    address: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT",
            help="The address that sites dial.",
            show_default="aggregator.enrolment.address",
        ),
    ] = None,
    out: Annotated[
        Path, typer.Option(help="The folder for the files, or - to print one site's invitation.")
    ] = Path(),
    withdraw: Annotated[
        bool,
        typer.Option(
            "--withdraw", help="End the sites' invitations, and revoke the certificates from them."
        ),
    ] = False,
    show: Annotated[
        bool, typer.Option("--list", help="Show each site's latest invitation, and write none.")
    ] = False,
) -> None:
    """Write SITE.invitation for each site. It works once, and the aggregator needs no restart."""
    with needs_extra("aggregator"):
        from fedwarden_aggregator.settings import AggregatorSettings

    settings = load_settings(AggregatorSettings, "aggregator", config)
    if settings.tls is None or settings.enrolment is None:
        raise InputError(
            "Invitations need the tables [aggregator.tls] and [aggregator.enrolment] in the "
            "settings. Run this in a study's folder from `fedwarden init`, or add them and "
            "restart the aggregator."
        )
    sites, now = list(dict.fromkeys(sites or ())), datetime.now(UTC)
    if show == bool(sites) or (show and withdraw):
        raise InputError("Name at least one site, or give --list alone.")
    if show:
        _list(settings.enrolment, now)
        return
    for site in sites:
        check_id(site, "site name")
    authority = SiteAuthority(settings.enrolment, settings.federation, now)
    if withdraw:
        _withdraw(authority, settings.enrolment, sites, now)
        return
    if (address := address or settings.enrolment.address) is None:
        raise InputError("Give the address that sites dial: --address HOST:PORT.")
    _require_host(settings.tls.cert, address)
    roots = "".join(each.public_bytes(Encoding.PEM).decode() for each in _load(settings.tls.ca))
    if printed := out == Path("-"):
        if len(sites) > 1:
            raise InputError("--out - prints one invitation: name one site.")
    else:
        out.mkdir(parents=True, exist_ok=True)
    earlier = {
        (each.site, each.state(now)) for each in read_records(settings.enrolment.dir).values()
    }
    notes = sys.stderr if printed else sys.stdout
    for site in sites:
        invitation = authority.invite(site, address, roots, now, days)
        if printed:
            print(invitation.text(), end="")
        else:
            write_atomically(out / _file_name(site), invitation.text().encode(), mode=0o600)
        what = "an invitation" if printed else out / _file_name(site)
        print(f"Wrote {what} for {site!r}, fingerprint {invitation.fingerprint()}.", file=notes)
        if (site, "open") in earlier:
            print("  Its earlier invitation no longer works.", file=notes)
        if (site, "used") in earlier:
            print("  It has already joined. Using this one revokes its present key.", file=notes)
    print(
        f"Send each site its file privately: whoever has it can join once, until "
        f"{invitation.expires}. The site runs `fedwarden join INVITATION --data FILE`.",
        file=notes,
    )
    if is_loopback(split_address(address)[0]):
        print(f"Only sites on this machine can reach {address}.", file=notes)


def create_authority(folder: Path, address: str) -> str:
    """Make the certificates of the project in `folder`, and return the settings that use them."""
    host, _ = split_address(address)
    certs, now = folder / "certs", datetime.now(UTC)
    authority = CertificateAuthority.create(certs, now=now, days=_AUTHORITY_DAYS)
    registry = CertificateRegistry(certs, authority)
    tables = [
        "# Sites join by `fedwarden invite`. Back up certs/, and keep it private.\n"
        f'[aggregator.enrolment]\naddress = "{address}"\ndir = "certs/sites"\n'
    ]
    for section in ("aggregator", "detector", "reputation", "operator"):
        role = Role.ADMIN if section == "operator" else Role.SERVICE
        own, hosts = f"certs/{role}-{section}", [host] if section == "aggregator" else []
        # Their keys lie beside the authority's, so an earlier expiry would only stop the study.
        days = authority.days_left(now)
        authority.issue(folder / own, section, role, None, hosts, now=now, days=days)
        registry.keep(folder / own / "tls.crt")
        tables.append(
            f'[{section}.tls]\nca = "{own}/ca.crt"\ncert = "{own}/tls.crt"\nkey = "{own}/tls.key"\n'
        )
    SiteAuthority(EnrolmentSettings(dir=certs / "sites"), "default", now)
    return "\n".join(tables)


def listen_address(address: str) -> str:
    """Where an aggregator listens whose sites dial `address`."""
    host, port = split_address(address)
    if is_loopback(host):
        return address
    return f"[::]:{port}" if host.startswith("[") else f"0.0.0.0:{port}"


def _list(settings: EnrolmentSettings, now: datetime) -> None:
    latest = {each.site: each for each in read_records(settings.dir).values()}
    for site, record in sorted(latest.items()):
        state = record.state(now)
        times = {"open": f" until {record.expires:%Y-%m-%d %H:%M} UTC"}
        if record.used:
            times["used"] = f" at {record.used:%Y-%m-%d %H:%M} UTC"
        print(f"{site!r}: {state}{times.get(state, '')}")
    if not latest:
        print("No site is invited.")


def _withdraw(
    authority: SiteAuthority, settings: EnrolmentSettings, sites: list[str], now: datetime
) -> None:
    known = {each.site for each in read_records(settings.dir).values()}
    if unknown := [site for site in sites if site not in known]:
        raise InputError(
            f"{unknown[0]!r} was never invited, so nothing was withdrawn. "
            "`fedwarden invite --list` names the sites."
        )
    for site in sites:
        revoked = authority.withdraw(site, now)
        more = f", and revoked {count(revoked, 'certificate')}" if revoked else ""
        print(f"Withdrew the invitation of {site!r}{more}.")


def _require_host(certificate: Path, address: str) -> None:
    """No site would accept an aggregator whose certificate lacks the host that it dials."""
    host = split_address(address)[0].strip("[]").lower()
    names = {
        str(name.value).lower()
        for extension in _load(certificate)[0].extensions
        if isinstance(extension.value, x509.SubjectAlternativeName)
        for name in extension.value
    }
    try:
        matching = {str(ipaddress.ip_address(host))}
    except ValueError:
        matching = {host, f"*.{host.partition('.')[2]}"}
    if not names & matching:
        raise InputError(
            f"The aggregator's certificate {certificate} is not for the host {host}, so no site "
            "would accept it. Issue it again: `fedwarden certs issue service aggregator "
            f"--all-federations --host {host}`, or on Kubernetes `k8s/secrets --host {host}`."
        )


def _load(path: Path) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not a PEM certificate.") from error


def _file_name(site: str) -> str:
    """The name as it is, but for what a path or a file system would act on."""
    safe = re.sub(r'[\x00-\x1f\x7f%/\\:*?"<>|]', lambda found: quote(found[0], safe=""), site)
    return f"{safe}.invitation"
