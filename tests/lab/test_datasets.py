import hashlib
import io
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

from fedwarden.errors import InputError, UnavailableError
from fedwarden_lab import datasets

RNG = np.random.default_rng(0)
PLANES = RNG.integers(256, size=(6, 3, 32, 32), dtype=np.uint8)


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Serve an archive in CIFAR's binary layout from a local server, in place of the real one."""
    monkeypatch.setattr(datasets, "SYSTEM_FOLDER", tmp_path / "system")
    monkeypatch.setattr(datasets, "DOWNLOAD_FOLDER", tmp_path / "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def publish(name, files, md5=None):
        with tarfile.open(tmp_path / "cifar.tar.gz", "w:gz") as archive:
            for file, rows in files.items():
                member = tarfile.TarInfo(f"cifar/{file}")
                member.size = rows.size
                archive.addfile(member, io.BytesIO(rows.tobytes()))
        md5 = md5 or hashlib.md5((tmp_path / "cifar.tar.gz").read_bytes()).hexdigest()
        url = f"http://127.0.0.1:{server.server_port}/cifar.tar.gz"
        monkeypatch.setitem(datasets.CIFAR_ARCHIVES, name, (url, md5))

    datasets.load.cache_clear()
    yield publish
    datasets.load.cache_clear()
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(("name", "coarse"), [("cifar10", []), ("cifar100", [[19] * 6])])
def test_cifars_binary_edition_is_downloaded_and_read(publish, name, coarse):
    rows = np.column_stack([*coarse, range(6), PLANES.reshape(6, -1)]).astype(np.uint8)
    publish(name, {"data_2.bin": rows[2:4], "test.bin": rows[4:], "data_1.bin": rows[:2]})
    data = datasets.load(name)
    assert (data.train.y.tolist(), data.test.y.tolist()) == ([0, 1, 2, 3], [4, 5])
    assert (data.train.x == PLANES[:4].transpose(0, 2, 3, 1)).all()


def test_a_damaged_download_is_refused_with_the_remedy(publish):
    publish("cifar10", {"test.bin": PLANES}, md5="0" * 32)
    with pytest.raises(UnavailableError, match=r"Cannot download cifar10.*--data"):
        datasets.load("cifar10")


def test_a_file_without_a_test_set_is_never_scored_on_its_training_set(tmp_path):
    np.savez(tmp_path / "mine.npz", x=PLANES, y=np.arange(6) % 2)
    with pytest.raises(InputError, match="no test set apart"):
        datasets.load("mine", (tmp_path,))
