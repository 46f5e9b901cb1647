"""How the database reads, where a wrong way would be slow and still give the right answer."""

import re

import sqlalchemy as sa

from authz.api.imports import Import
from authz.api.keys import KeyFilter
from authz.api.values import parse
from authz.control.keys import imports, search
from tests.control.helpers import records
from tests.control.in_process import SHOP, Shop


def test_a_page_of_keys_reads_no_whole_table_just_after_an_import(control):
    shop, queries = Shop(control), []
    imported = [record for number in range(500) for record in records(10, f"t{number}")]
    shop.run(imports.import_keys, parse(Import, SHOP | {"keys": imported}))

    @sa.event.listens_for(control.db.engine, "before_cursor_execute")
    def note(connection, cursor, sql, values, *_):
        queries.append((sql, values))

    assert len(shop.run(search.list_keys, KeyFilter(**SHOP, limit=100)).items) == 100
    ((sql, values),) = [query for query in queries if "FROM keys" in query[0]]
    with control.db.read() as connection:
        explain = "EXPLAIN QUERY PLAN" if connection.dialect.name == "sqlite" else "EXPLAIN"
        plan = str(connection.exec_driver_sql(f"{explain} {sql}", values).all())
    assert not re.search(r"Sort|B-TREE|SCAN (keys|tenants)|Join Filter: [^']*tenants", plan), plan
