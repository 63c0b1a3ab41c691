import pytest
import sqlalchemy

import ctxflow
from ctxflow.testing import call_producer
from ctxflow_plugins.package_lookup import package_lookup
from ctxflow_plugins.sql import sql

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def url(postgres):
    with sqlalchemy.create_engine(postgres).begin() as connection:
        connection.exec_driver_sql(
            "CREATE TABLE service_tree (id int, code text); CREATE SEQUENCE n"
        )
        connection.exec_driver_sql("INSERT INTO service_tree VALUES (1, '商店')")
    return postgres


def test_values_come_back_as_data(url):
    query = """SELECT code, 1.50::numeric AS price, DATE '2026-01-02' AS day, '5%' AS rate
        FROM service_tree WHERE id = :id;"""
    rows = call_producer(sql, {"database": url, "query": query, "params": {"id": 1}}).value.rows
    assert rows == [{"code": "商店", "price": 1.5, "day": "2026-01-02", "rate": "5%"}]
    assert call_producer(package_lookup, {"database": url, "id": 1}).value == "商店"


@pytest.mark.parametrize(
    "query",
    [
        "WITH gone AS (DELETE FROM service_tree RETURNING id) SELECT * FROM gone",
        "SELECT 1; COMMIT; DELETE FROM service_tree; COMMIT",
        "SELECT nextval('n')",
    ],
)
def test_nothing_can_be_written_and_the_password_is_not_shown(url, query):
    with pytest.raises(ctxflow.ProducerError) as caught:
        call_producer(sql, {"database": url, "query": query})
    assert "hunter22" not in str(caught.value)
    assert call_producer(package_lookup, {"database": url, "id": 1}).value == "商店"


def test_casts_lists_and_colons_in_quotes_work_as_written(url):
    query = "SELECT ':x' AS text, :n::int AS n FROM service_tree WHERE id IN :ids"
    arguments = {"database": url, "query": query, "params": {"n": "7", "ids": [1, 2]}}
    assert call_producer(sql, arguments).value.rows == [{"text": ":x", "n": 7}]
