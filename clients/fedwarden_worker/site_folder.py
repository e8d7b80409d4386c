"""Where a site keeps what is its own. Sites that share a `state_dir` each have a folder in it.

sent.jsonl                    all that it has sent
keep_local.npz                its values of the tensors that it keeps local
detector_key.json             under secure aggregation, the key for which it masks its updates
privacy.json                  with a privacy budget, the ledger of what it has spent
rounds.json                   the rounds that it trained for
initial.safetensors           the model from which it would have started alone
comparison.json               whether joining paid
shared.safetensors            the trained model
adapted.safetensors           the trained model after one more round at this site
"""

from hashlib import sha256
from pathlib import Path
from urllib.parse import quote

from fedwarden.errors import InputError
from fedwarden.files import write_atomically

STATE_DIR = Path("state/sites")
SENT_LOG, KEEP_LOCAL, DETECTOR_KEY = "sent.jsonl", "keep_local.npz", "detector_key.json"
_LONGEST_NAME = 200


def site_folder(state_dir: Path, client_id: str | None, certificate: Path | None = None) -> Path:
    """It is named after the site's id or, without one, after the place of its certificate."""
    if not client_id and certificate:
        client_id = f"{certificate.absolute().parent.name}-{certificate.stem}"
    name = quote(client_id or "site", safe="").replace(".", "%2E")
    if len(name) > _LONGEST_NAME:
        name = f"{name[:100]}-{sha256(name.encode()).hexdigest()}"
    return state_dir / name


def write_file(path: Path, content: bytes) -> None:
    """Replace a file of the folder, wholly or not at all."""
    try:
        write_atomically(path, content, parents=True, durable=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
