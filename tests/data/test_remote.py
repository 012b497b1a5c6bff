"""Object stores and the web, against servers that these tests start on loopback."""

import base64
import gzip
import io
import os
import pickle
import re
import signal
import subprocess
import sys
import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import boto3
import numpy as np
import pandas as pd
import pytest
from data.reading import read
from distributed import Client
from moto.server import ThreadedMotoServer

import leastwise as lw
from leastwise.addresses import without_secrets
from leastwise.cli import run
from leastwise.errors import DataError

KEY, SECRET = "dummy-key", "dummy-secret"
_x = np.random.default_rng(0).normal(size=(3, 20_000)).round(4)
FRAME = pd.DataFrame({"x": _x[0], "unused": _x[1], "y": (1 + 2 * _x[0] + _x[2]).round(4)})
COEF = pytest.approx(np.polyfit(FRAME.x, FRAME.y, 1)[::-1])
CSV = FRAME.to_csv(index=False).encode()
PARQUET = FRAME.to_parquet(row_group_size=5_000, write_page_index=True)


@pytest.fixture(scope="module")
def endpoint():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    url = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    settings = {
        "AWS_ENDPOINT_URL": url,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_METADATA_ENDPOINT": url,
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    with pytest.MonkeyPatch.context() as patch:
        for name in [n for n in os.environ if re.search("(?i)^AWS_|_proxy$", n)]:
            patch.delenv(name)
        for name, value in settings.items():
            patch.setenv(name, value)
        retries = {"max_retries": 1, "retry_timeout": timedelta(seconds=5)}
        patch.setattr("leastwise.data.remote.store._RETRIES", retries)
        patch.setattr("leastwise.data.remote.web._RETRIES.backoff_factor", 0)
        yield url
    server.stop()


@pytest.fixture(scope="module")
def put(endpoint):
    client = boto3.client("s3", endpoint_url=endpoint)
    client.create_bucket(Bucket="bucket")

    def put(key, content):
        client.put_object(Bucket="bucket", Key=key, Body=content)
        return f"s3://bucket/{key}"

    return put


class Handler(BaseHTTPRequestHandler):
    """Serves `server.content`. The first folder of the path says how."""

    def do_GET(self):
        content, manner = self.server.content, re.split("[/?]", self.path)[1]
        self.server.requests.append(self)
        if manner.isdigit() or (manner == "signed" and SECRET not in self.path):
            self.send_error(int(manner) if manner.isdigit() else 403, explain=f"{KEY} {self.path}")
            return
        if manner == "login" and self.headers["Authorization"] != self.server.login:
            self.send_error(401)
            return
        if manner == "moved":
            self.send_response(302)
            self.send_header("Location", self.server.elsewhere)
            self.end_headers()
            return
        if manner in ("chunked", "packed", "cut"):
            self.send_chunks(gzip.compress(content) if manner == "packed" else content, manner)
            return
        asked = re.match(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        body = content
        if asked and manner != "whole":
            body = content[int(asked[1]) : int(asked[2]) + 1]
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {asked[1]}-{asked[2]}/{len(content)}")
        else:
            self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        if manner == "named":
            self.send_header("Content-Disposition", 'attachment; filename="données.csv"')
        self.send_header("Last-Modified", "Mon, 01 Jan 2024 00:00:00 GMT")
        self.send_header("ETag", '"1"')
        self.end_headers()
        if self.server.stalls_from <= int(asked[1] if asked else 0) < len(content) // 2:
            self.server.stalled.set()
            self.server.released.wait(120)
        if self.command == "HEAD":
            return
        self.server.sent.append(len(body))
        self.wfile.write(body[: len(body) // 2] if manner == "dropped" and body[1:] else body)

    do_HEAD = do_GET

    def send_chunks(self, body, manner):
        self.protocol_version = "HTTP/1.1"
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.send_header("Content-Encoding", "gzip" if manner == "packed" else "identity")
        self.end_headers()
        for chunk in (body[:100], body[100:], b"")[: 2 if manner == "cut" else 3]:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))

    def log_message(self, *_):
        pass


@pytest.fixture
def web(endpoint):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.content, server.requests, server.sent = CSV, [], []
        server.stalls_from, server.stalled, server.released = (
            2**60,
            *(threading.Event() for _ in "ab"),
        )
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.handle_error = lambda *_: None  # a client that has seen enough hangs up
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.released.set()
        server.shutdown()


def workbook():
    FRAME[:50].to_excel(content := io.BytesIO(), index=False, engine="openpyxl")
    return content.getvalue()


@pytest.mark.parametrize("content", [CSV, PARQUET, gzip.compress(CSV)], ids=["csv", "pq", "gz"])
def test_a_fit_from_a_store(put, content):
    assert lw.fit(put("a b/t", content), "y ~ x", block_rows=6_000).coef == COEF


def test_files_that_are_not_streamed(put):
    FRAME[:50].to_stata(stata := io.BytesIO(), write_index=False)
    for content in workbook(), stata.getvalue():
        assert read(put("t", content)).columns == FRAME[:50].to_dict("list")


@pytest.mark.parametrize("ending", ["/", "", "/*", "/*/*.parquet", "/**/p?.parquet"])
def test_a_prefix_or_a_glob(put, ending):
    for month in 10, 2:
        put(f"trips/month={month}/p1.parquet", FRAME[month : month + 1].to_parquet(index=False))
    put("trips/_SUCCESS", b"done")
    put("trips2/p1.parquet", PARQUET)
    columns = read(f"s3://bucket/trips{ending}").columns
    assert (columns["month"], columns["y"]) == ([2, 10], [FRAME.y[2], FRAME.y[10]])


def test_workers_read_their_own_parts_with_their_own_keys(put):
    for content in CSV, PARQUET:
        address = put("t", content)
        assert SECRET.encode() not in pickle.dumps(read(address).scan.parts)
    local = {"host": "127.0.0.1", "dashboard_address": None}
    with Client(n_workers=1, threads_per_worker=1, **local) as client:
        for content in CSV, PARQUET:
            assert lw.fit(put("t", content), "y ~ x", dask=client, block_rows=6_000).coef == COEF


def test_what_a_store_lacks_or_should_not_give(put):
    put("delta/_delta_log/0.json", b"{}")
    put("delta/p.parquet", PARQUET)
    for address, message in {
        "s3://bucket/none.csv": "does not exist",
        "s3://no-such-bucket/t.csv": "does not exist",
        "s3://bucket/delta/": "Delta",
        put("empty.csv", b""): "is empty",
        f"s3://{KEY}:a/{SECRET}@bucket/t": r"^s3://…@bucket/t was given with credentials",
        "other://bucket/t": "not an address that can be read",
    }.items():
        with pytest.raises(DataError, match=message):
            read(address)


def test_an_object_that_changes(put):
    table = lw.read(put("t", CSV))
    assert table.columns == ("x", "unused", "y")
    put("t", CSV.replace(b"1", b"2"))
    with pytest.raises(DataError, match="changed while it was read"):
        lw.fit(table, "y ~ x")


def test_a_store_that_refuses(web, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", web.url)
    with pytest.raises(DataError, match=r"access to s3://403/t/ was refused") as raised:
        read("s3://403/t/")
    assert KEY not in str(raised.value)


def test_without_keys_or_a_metadata_service_requests_are_unsigned(web, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", web.url)
    monkeypatch.setenv("AWS_METADATA_ENDPOINT", web.url)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(DataError, match="refused"):
        read("s3://403/t.csv")
    assert [(r.path, r.headers["Authorization"]) for r in web.requests] == [("/403/t.csv", None)]


@pytest.mark.parametrize("manner", ["ranges", "whole", "named", "chunked", "packed"])
@pytest.mark.parametrize("content", [CSV, PARQUET], ids=["csv", "parquet"])
def test_a_fit_from_the_web(web, manner, content):
    web.content = content
    assert lw.fit(f"{web.url}/{manner}/t", "y ~ x").coef == COEF


def test_only_the_used_columns_of_parquet_are_fetched(web):
    web.content = FRAME.assign(**{f"u{i}": FRAME.unused for i in range(20)}).to_parquet()
    assert lw.fit(f"{web.url}/ranges/t", "y ~ x").coef == COEF
    assert sum(web.sent) < len(web.content) / 2


def test_text_is_cut_between_rows_without_being_fetched(web, monkeypatch):
    monkeypatch.setattr("leastwise.data.text.encoding._SAMPLE_BYTES", 2**14)
    web.content = b"g,y\n" + b"".join(b'"a\n1,2\n3,4\nb",%d\n' % i for i in range(200_000))
    result = read(f"{web.url}/ranges/t", block_rows=60_000)
    assert result.columns["y"] == list(range(200_000))
    assert len(result.blocks) > 3
    assert sum(web.sent) < 1.5 * len(web.content)


@pytest.mark.parametrize(
    ("manner", "message"),
    [
        ("404", "does not exist"),
        ("403", "refused"),
        ("500", "with 500"),
        ("dropped", "dropped"),
        ("cut", "dropped"),
    ],
)
def test_a_failure_is_explained_without_the_signature(web, manner, message):
    with pytest.raises(DataError, match=message.replace("dropped", "or was dropped")) as raised:
        read(f"{web.url}/{manner}/t.csv?signature={SECRET}")
    assert SECRET not in str(raised.value)


def test_no_result_holds_a_signature(web, tmp_path, monkeypatch, capsys):
    web.content = FRAME[:100].to_csv(index=False).encode()
    address = f"{web.url}/signed/t.csv?signature={SECRET}".replace("://", f"://ann:{SECRET}@")
    model, report = tmp_path / "m.json", tmp_path / "r.html"
    arguments = ["fit", address, "y ~ x", "-o", str(model), "--report", str(report)]
    monkeypatch.setattr(sys, "argv", ["leastwise", *arguments])
    assert run(arguments) == 0
    assert "/signed/t.csv" in report.read_text()
    assert SECRET not in model.read_text() + report.read_text() + str(capsys.readouterr())


def test_the_missing_extra_is_named(endpoint, monkeypatch):
    monkeypatch.setitem(sys.modules, "obstore", None)
    with pytest.raises(DataError, match="needs the extra cloud"):
        read("s3://bucket/t.csv")


def test_a_question_mark_in_a_glob(put):
    for year in 2019, 2020, 2021:
        put(f"years/year={year}/kind=a/p.csv", b"y\n%d\n" % year)
    assert read("s3://bucket/years/year=202?/kind=a/*.csv").columns["y"] == [2020, 2021]
    with pytest.raises(DataError, match=r"^s3://bucket/t\.csv was given with credentials"):
        read(f"s3://bucket/t.csv?X-Amz-Signature={SECRET}")


@pytest.mark.parametrize(
    ("kind", "log"), [("Delta", "_delta_log/0.json"), ("Iceberg", "metadata/v1.metadata.json")]
)
def test_a_subfolder_of_a_logged_table(put, kind, log):
    put(f"lake/{kind}/{log}", b"{}")
    put(f"lake/{kind}/data/year=2024/p.csv", b"y\n1\n")
    put("lake/plain/data/p.csv", b"y\n2\n")
    for ending in "data/year=2024/", "data", "data/*/*.csv":
        with pytest.raises(DataError, match=f"^s3://bucket/lake/{kind} is a table in the {kind}"):
            read(f"s3://bucket/lake/{kind}/{ending}")
    for address in "s3://bucket/lake/plain/data", "s3://bucket/lake/pl*/data/*.csv":
        assert read(address).columns == {"y": [2]}


def test_a_container_of_an_azure_account(web, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("AZURE_", "IDENTITY_", "MSI_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AZURE_STORAGE_ENDPOINT", web.url)
    monkeypatch.setenv("AZURE_MSI_ENDPOINT", web.url)
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", base64.b64encode(SECRET.encode()).decode())
    assert lw.fit("abfss://tables@acme.dfs.core.windows.net/t.csv", "y ~ x").coef == COEF
    assert {request.path for request in web.requests} == {"/tables/t.csv"}
    assert web.requests[0].headers["Authorization"].startswith("SharedKey acme:")


def test_a_user_and_password_are_sent_to_their_server_alone(web):
    web.login = "Basic " + base64.b64encode("ann:pä#ss".encode()).decode()
    address = web.url.replace("://", "://ann:pä%23ss@")
    assert lw.fit(f"{address}/login/t.csv", "y ~ x").coef == COEF
    with pytest.raises(DataError, match="refused"):
        read(f"{web.url}/login/t.csv")
    web.elsewhere = web.url.replace("127.0.0.1", "localhost") + "/ranges/t.csv"
    assert lw.fit(f"{address}/moved/t.csv", "y ~ x").coef == COEF
    assert web.requests[-1].headers["Authorization"] is None


@pytest.mark.parametrize("password", ["zq#xv", "zq/xv", "zq?xv", "zq@xv", "zq[xv", "zq:xv#"])
def test_no_part_of_a_password_is_shown(web, capsys, password):
    address = web.url.replace("://", f"://ann:{password}@") + "/404/t.csv"
    for arguments in (
        ["fit", address, "y ~ x"],
        ["fit", address.replace("http://", "http:/"), "y ~ x"],
        ["fit", address.replace("http", "ftp"), "y ~ x"],
        ["fit", "y ~ x", "t.csv", address],
        ["show", address],
    ):
        assert run(arguments)
        assert not re.search("zq|xv", capsys.readouterr().err)
    with pytest.raises(lw.ModelFileError, match=r"^(?!.*(zq|xv))cannot read"):
        lw.load(address)


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("https://u:12#ss@h/t.csv", "https://…@h/t.csv"),
        ("https://u:p@ss/w@h/t.csv?sig=1", "https://…@h/t.csv"),
        ("https://h:8080/t.csv?user=a@b.org&sig=1", "https://…"),
        ("https://token@h/package@1/t.csv#top", "https://h/package@1/t.csv"),
        ("abfss://box@acme.dfs.core.windows.net/t?sv=1", "abfss://box@acme.dfs.core.windows.net/t"),
        ("s3://bucket/at=10:00/a@b?.csv", "s3://bucket/at=10:00/a@b?.csv"),
    ],
)
def test_an_address_as_it_is_shown(address, shown):
    assert without_secrets(address) == shown


@pytest.mark.parametrize(
    ("scheme", "ending", "stalls_from"),
    [("s3", signal.SIGTERM, 0), ("s3", signal.SIGINT, 1), ("http", signal.SIGTERM, 1)],
)
def test_a_signal_stops_a_read_from_a_stalled_server(web, scheme, ending, stalls_from):
    """At the first request; or at a row group, which a thread of the pool reads."""
    web.content = FRAME.to_parquet(row_group_size=2_000)
    web.stalls_from = stalls_from and len(web.content) // 4
    address = "s3://ranges/t" if scheme == "s3" else f"{web.url}/ranges/t"
    arguments = ["fit", address, "y ~ x", "--block-rows", "2000", "--threads", "2"]
    with subprocess.Popen(
        [sys.executable, "-m", "leastwise", *arguments],
        env=os.environ | {"AWS_ENDPOINT_URL": web.url},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert web.stalled.wait(60)
            process.send_signal(ending)
            # Well within the minute after which a silent server is given up.
            assert process.wait(40) == 128 + ending
        finally:
            process.kill()
