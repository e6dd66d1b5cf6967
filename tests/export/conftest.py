import pyarrow as pa
import pytest

from tests.servers import PostgresServer

_POSTGRES_TYPES = {
    "double": "double precision",
    "float": "real",
    "int64": "bigint",
    "bool": "boolean",
    "string": "text",
    "large_string": "text",
    "date32[day]": "date",
    "time64[us]": "time",
    "timestamp[us]": "timestamp",
    "timestamp[us, tz=UTC]": "timestamptz",
    "list<item: double>": "double precision[]",
    "list<item: float>": "real[]",
}


class DuckDB:
    dialect = "duckdb"

    def run(self, query, table, name="rows"):
        import duckdb

        with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as connection:
            connection.from_arrow(table).create_view("given")
            connection.execute(f"CREATE TABLE {quoted(name)} AS FROM given")
            return columns_of(connection.execute(query))


class Postgres:
    dialect = "postgres"

    def __init__(self, server):
        self._server = server

    def run(self, query, table, name="rows"):
        columns = ", ".join(f"{quoted(one.name)} {_POSTGRES_TYPES[str(one.type)]}" for one in table.schema)
        with self._server.connect() as connection, connection.cursor() as cursor:
            cursor.execute(f"CREATE TEMPORARY TABLE {quoted(name)} ({columns})")
            with cursor.copy(f"COPY {quoted(name)} FROM STDIN") as copy:
                for row in zip(*map(pa.ChunkedArray.to_pylist, table.columns), strict=True):
                    copy.write_row(row)
            cursor.execute(f"ANALYZE {quoted(name)}")
            return columns_of(cursor.execute(query))


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def columns_of(cursor):
    return dict(zip((column[0] for column in cursor.description), zip(*cursor.fetchall(), strict=True), strict=True))


@pytest.fixture(scope="session")
def postgres():
    if not PostgresServer.is_installed():
        pytest.skip("PostgreSQL's `initdb` is not on PATH")
    server = PostgresServer()
    try:
        yield server.wait()
    finally:
        server.stop()


@pytest.fixture(
    params=["duckdb", pytest.param("postgres", marks=[pytest.mark.slow, pytest.mark.xdist_group("postgres")])]
)
def database(request):
    return DuckDB() if request.param == "duckdb" else Postgres(request.getfixturevalue("postgres"))


@pytest.fixture
def on_arrays(monkeypatch):
    """Gives a small model the form of query that a large one has."""
    monkeypatch.setattr("bigclust.export.model._MAX_TERMS_BESIDE_ARRAYS", 0)
