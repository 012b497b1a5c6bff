"""A PostgreSQL server of the tests' own, reached only by a socket in a private folder."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import polars as pl
import pytest

TYPES = {
    pl.Float64: "DOUBLE PRECISION",
    pl.Float32: "REAL",
    pl.Int64: "BIGINT",
    pl.Int32: "INTEGER",
    pl.Boolean: "BOOLEAN",
    pl.String: "TEXT",
    pl.Date: "DATE",
    pl.Datetime: "TIMESTAMP",
    pl.Time: "TIME",
}


class Postgres:
    def __init__(self, programs, folder):
        self.programs, self.folder = programs, folder
        # The server refuses to run as root.
        self.user = "nobody" if os.geteuid() == 0 else None
        if self.user:
            shutil.chown(folder, self.user)

    def run(self, program, *arguments, script=None):
        done = subprocess.run(
            [self.programs / program, *arguments],
            input=script and script.encode(),
            capture_output=True,
            cwd=self.folder,
            user=self.user,
            # The user's own PG variables could name another server.
            env={"PGDATA": f"{self.folder}/data", "PGHOST": self.folder, "PGUSER": "tests"},
            timeout=120,
        )
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode()

    def select(self, expressions, table):
        """The numbers that a select list gives for each row of the table."""
        columns = ", ".join(
            '"{}" {}'.format(name.replace('"', '""'), TYPES[kind.base_type()])
            for name, kind in table.schema.items()
        )
        script = (
            f"CREATE TEMPORARY TABLE rows (place INTEGER, {columns});\n"
            "COPY rows FROM STDIN (FORMAT csv, HEADER);\n"
            f"{table.with_row_index('place').write_csv()}\\.\n"
            f"SELECT {expressions} FROM rows ORDER BY place;"
        )
        output = self.run("psql", "-XqAt", "-vON_ERROR_STOP=1", "postgres", script=script)
        rows = [line.split("|") for line in output.splitlines()]
        return [[float(cell) if cell else None for cell in row] for row in rows]


@pytest.fixture(scope="session")
def postgres():
    # Debian keeps the server's programs off the PATH.
    found = shutil.which("initdb") or max(
        Path("/usr/lib").glob("postgresql/*/bin/initdb"), default=None
    )
    if found is None:
        pytest.skip("PostgreSQL is not installed")
    # Not in pytest's folder, whose path may be too long for a socket and closed to other users.
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(Path(found).resolve().parent, folder)
        server.run("initdb", "--no-sync", "--auth=trust", "--encoding=UTF8", "--username=tests")
        options = f"-c listen_addresses= -k {folder}"
        server.run("pg_ctl", "start", "--wait", "--log=log", "--options", options)
        yield server
        server.run("pg_ctl", "stop", "--mode=immediate")
