import errno
import os
import resource
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from fedwarden.files import temporary_beside, write_atomically


@pytest.fixture
def umask():
    before = os.umask(0o022)
    yield os.umask
    os.umask(before)


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("durable", [False, True])
def test_a_reader_of_the_old_file_keeps_it_whole(tmp_path, durable):
    path = tmp_path / "new" / ("n" * 255)
    write_atomically(path, b"old", parents=True, durable=durable)
    with path.open("rb") as reader:
        write_atomically(path, b"new", durable=durable)
        assert (reader.read(), path.read_bytes()) == (b"old", b"new")
    assert list(path.parent.iterdir()) == [path]


def test_writers_of_one_file_do_not_mix(tmp_path):
    path, contents = tmp_path / "file", [bytes([n]) * 100_000 for n in range(16)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda content: write_atomically(path, content), contents))
    assert path.read_bytes() in contents
    assert list(tmp_path.iterdir()) == [path]


def test_a_write_that_fails_halfway_keeps_the_old_file(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large") as failure:
            write_atomically(path, bytes(2000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (failure.value.errno, failure.value.filename) == (errno.EFBIG, str(path))
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")


@pytest.mark.parametrize(
    ("name", "kind"), [("missing/file", FileNotFoundError), ("folder", IsADirectoryError)]
)
def test_a_failure_names_the_file_and_leaves_no_temporary_file(tmp_path, name, kind):
    (tmp_path / "folder").mkdir()
    with pytest.raises(kind) as failure:
        write_atomically(tmp_path / name, b"new")
    assert str(failure.value).endswith(f": '{tmp_path / name}'")
    assert list(tmp_path.rglob("*")) == [tmp_path / "folder"]


@pytest.mark.parametrize(
    ("mask", "mode", "expected"), [(0o027, None, 0o640), (0, 0o600, 0o600), (0o077, 0o644, 0o644)]
)
def test_a_given_mode_overrides_the_umask(tmp_path, umask, mask, mode, expected):
    umask(mask)
    write_atomically(tmp_path / "file", b"new", mode=mode)
    assert mode_of(tmp_path / "file") == expected


def test_a_private_temporary_file_is_private_before_its_first_byte(tmp_path, umask):
    umask(0)
    with temporary_beside(tmp_path / "tls.key", private=True) as temporary:
        assert (mode_of(temporary), temporary.read_bytes()) == (0o600, b"")
        assert list(tmp_path.glob("*.partial")) == [temporary]
    assert list(tmp_path.iterdir()) == []
