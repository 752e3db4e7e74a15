import sqlite3
from contextlib import closing

from attriflow.study.config.store_address import SQLITE
from attriflow.tracking import store


def test_a_new_store_gets_its_own_default_experiment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store.create_database(tmp_path / "new.db")
    with closing(sqlite3.connect(tmp_path / "new.db")) as connection:
        assert connection.execute("SELECT * FROM experiments").fetchall() == []
    (default,) = store.client(f"{SQLITE}{tmp_path / 'new.db'}").search_experiments()
    assert default.artifact_location.startswith(str(tmp_path))


def test_the_cached_empty_store_is_built_once_and_again_if_it_is_damaged(tmp_path, monkeypatch):
    store.create_database(tmp_path / "empty.db")
    empty = (tmp_path / "empty.db").read_bytes()
    migrated = []

    def migrate(path):
        migrated.append(path.name)
        path.write_bytes(empty)

    monkeypatch.setattr(store, "_CACHE_FOLDER", tmp_path / "cache")
    monkeypatch.setattr(store, "_migrate_new_database", migrate)
    store.create_database(tmp_path / "first.db")
    store.create_database(tmp_path / "second.db")
    (template,) = (tmp_path / "cache").iterdir()
    template.write_bytes(empty[: len(empty) // 2])
    store.create_database(tmp_path / "third.db")
    assert migrated == ["first.db", "third.db"]
    assert (tmp_path / "second.db").read_bytes() == template.read_bytes() == empty
