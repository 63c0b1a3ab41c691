import sqlite3
from contextlib import closing

import pytest

import ctxflow
from ctxflow.testing import call_producer
from ctxflow_plugins.package_lookup import package_lookup
from ctxflow_plugins.sql import sql

NAME = "the app #1?.db"


@pytest.fixture(autouse=True)
def database(tmp_path):
    with closing(sqlite3.connect(tmp_path / NAME)) as connection:
        connection.executescript("""
            CREATE TABLE service_tree (id INTEGER, code TEXT, name TEXT);
            INSERT INTO service_tree VALUES (0, 'root', 'r'), (1, 'shop', '商店'), (2, NULL, 'a,b');
        """)
    return tmp_path / NAME


def query(text, **arguments):
    return call_producer(sql, {"database": NAME, "query": text, **arguments})


def test_rows_are_typed_and_print_as_csv():
    value = query(
        "-- all\nSELECT *, x'ff' AS blob FROM service_tree WHERE id > :n", params={"n": 0}
    ).value
    assert value == 'id,code,name,blob\n1,shop,商店,0xff\n2,,"a,b",0xff'
    assert value.rows[1] == {"id": 2, "code": None, "name": "a,b", "blob": "0xff"}


def test_a_parameter_is_never_sql():
    value = query("SELECT id FROM service_tree WHERE code = :c", params={"c": "' OR 1 --"}).value
    assert (value, value.rows, value.columns) == ("", [], ["id"])


def test_braces_in_a_query_stay_as_they_are(load):
    flow = load(f"""
        slots: {{a: {{use: sql, with: {{database: "{NAME}", query: "SELECT '{{{{1,2}}}}' AS v"}}}}}}
        output: "{{{{ slots.a.rows[0].v }}}}"
    """)
    assert flow.run().output == "{{1,2}}"


@pytest.mark.parametrize(
    "text",
    [
        "DELETE FROM service_tree",
        "WITH x AS (SELECT 1) DELETE FROM service_tree",
        "SELECT 1; DROP TABLE service_tree",
        "/* select */ ATTACH 'new.db' AS new",
        "VACUUM INTO 'new.db'",
    ],
)
def test_nothing_can_be_written(database, tmp_path, text):
    before = database.read_bytes()
    with pytest.raises(ctxflow.ProducerError, match="must only read"):
        query(text)
    assert (database.read_bytes(), list(tmp_path.iterdir())) == (before, [database])


def test_it_says_when_rows_were_left_out():
    called = query("SELECT id FROM service_tree", max_rows=2)
    assert (called.value, len(called.warnings)) == ("id\n0\n1", 1)


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ({"database": "gone.db"}, "there is no database"),
        ({"database": "sqlite:///gone.db"}, "there is no database"),
        ({"database": "nodb://x"}, "not a URL that SQLAlchemy knows"),
        ({"database": "mssql+pymssql://x"}, "install `pymssql`"),
        ({"query": "SELECT :a"}, "give it under `params`"),
        ({"query": "SELECT ?"}, "write parameters as :name"),
        ({"query": "SELECT '%:a%'", "params": {"a": 1}}, "does not use `a`"),
        ({"query": "SELECT * FROM nope"}, "no such table: nope"),
    ],
)
def test_an_error_names_its_cause(arguments, says):
    with pytest.raises(ctxflow.ProducerError, match=says):
        call_producer(sql, {"database": NAME, "query": "SELECT 1"} | arguments)


@pytest.mark.parametrize(
    ("id", "code"), [(1, "shop"), ("1", "shop"), (0, ""), (2, ""), (9, ""), (None, "")]
)
def test_package_lookup(id, code):
    assert call_producer(package_lookup, {"database": NAME, "id": id}).value == code


def test_package_lookup_takes_other_names_but_only_plain_ones():
    arguments = {"database": NAME, "id": 1}
    assert call_producer(package_lookup, arguments | {"column": "name"}).value == "商店"
    with pytest.raises(ctxflow.ProducerError, match="plain name"):
        call_producer(package_lookup, arguments | {"table": "service_tree --"})


def test_a_change_to_the_database_misses_the_cache(load, database):
    flow = load(f"""
        slots: {{a: {{use: package_lookup, cache: true, with: {{database: "{NAME}", id: 1}}}}}}
        output: "{{{{ slots.a }}}}"
    """)
    with closing(sqlite3.connect(database, isolation_level=None)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
        assert [flow.run().to_dict()["slots"]["a"]["cached"] for _ in range(2)] == [False, True]
        connection.execute("UPDATE service_tree SET code = 'new'")
        assert flow.run().output == "new"


@pytest.mark.parametrize(
    ("condition", "ids", "found"),
    [
        ("in (:ids)", [1, 2], [1, 2]),
        ("IN :ids", [2], [2]),
        ("NOT IN (:ids)", [], [0, 1, 2]),
        ("in (:ids, 0)", 1, [0, 1]),
    ],
)
def test_a_list_is_spelt_out_after_in(condition, ids, found):
    rows = query(
        f"SELECT id FROM service_tree WHERE id {condition}", params={"ids": ids}
    ).value.rows
    assert [row["id"] for row in rows] == found
