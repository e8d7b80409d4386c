import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from fedwarden import admin
from fedwarden.errors import FormatError
from fedwarden.stores import SqliteStore
from support.detector import reputation
from support.records import review_change

FIXTURES = Path(__file__).parents[2] / "fixtures"


@pytest.fixture
def file(tmp_path):
    return Path(shutil.copy(FIXTURES / "reputations-1.sqlite", tmp_path))


def test_a_file_of_format_1_is_read_and_written_on(file):
    expected = json.loads((FIXTURES / "reputations-1.json").read_text("utf-8"))
    expected["format_version"], expected["snapshot"]["lineage"] = 5, {}
    with closing(SqliteStore(file)) as store:
        assert json.loads(admin.export_federation(store, "les cliniques")) == expected
        store.commit("les cliniques", review_change(3))


def test_an_export_ends_at_one_revision_while_rounds_go_on():
    class Busy(SqliteStore):
        def history(self, federation, *page):
            revision = self.read(federation, []).federation.revision
            assert revision < 20, "The export keeps starting again."
            self.commit(federation, review_change(revision + 1))
            return super().history(federation, *page)

    with closing(Busy()) as busy, closing(SqliteStore()) as quiet:
        for store in (busy, quiet):
            store.commit("f", review_change(1))
        assert admin.export_federation(busy, "f") == admin.export_federation(quiet, "f")


@pytest.mark.parametrize(
    ("pragma", "named"),
    [("user_version = 3", "format version 3"), ("application_id = 7", "another program's")],
)
def test_the_service_refuses_a_newer_or_foreign_file_and_leaves_it_alone(file, pragma, named):
    with closing(sqlite3.connect(file)) as database:
        database.execute(f"PRAGMA {pragma}")
    before = file.read_bytes()
    with pytest.raises(FormatError, match=f"{file.name}.*{named}"), reputation(sqlite_path=file):
        pass
    assert file.read_bytes() == before


def test_a_file_that_was_cut_short_is_named(file):
    file.write_bytes(file.read_bytes()[:5000])
    with pytest.raises(FormatError, match=f"{file.name}.*damaged"), reputation(sqlite_path=file):
        pass
