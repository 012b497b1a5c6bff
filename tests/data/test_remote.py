"""Object stores and the web, against servers that these tests start on loopback."""

import gzip
import io
import os
import pickle
import re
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
        patch.setattr("leastwise.data.remote._RETRIES", retries)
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
        asked = re.match(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        body = content
        if asked and manner != "whole":
            body = content[int(asked[1]) : int(asked[2]) + 1]
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {asked[1]}-{asked[2]}/{len(content)}")
        else:
            self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.server.sent.append(len(body))
        self.wfile.write(body[: len(body) // 2] if manner == "dropped" and body[1:] else body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def web(endpoint):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.content, server.requests, server.sent = CSV, [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.handle_error = lambda *_: None  # a client that has seen enough hangs up
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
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
        f"s3://{KEY}:a/{SECRET}@bucket/t": r"^s3://bucket/t was given with credentials",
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


@pytest.mark.parametrize("manner", ["ranges", "whole"])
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
    [("404", "does not exist"), ("403", "refused"), ("500", "with 500"), ("dropped", "dropped")],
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
