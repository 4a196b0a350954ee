"""Places where a store cannot be kept."""

import errno
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from rollcast.errors import InvalidInputError
from rollcast.store.store import Store


class CarelessBucket(BaseHTTPRequestHandler):
    """Has the layout's record, and accepts every write, whatever its conditions."""

    def do_GET(self):
        self.send_response(200)
        self.send_header("ETag", '"1"')
        self.send_header("Last-Modified", self.date_time_string())
        self.send_header("Content-Length", str(len(body := b'{"format_version":1}')))
        self.end_headers()
        self.wfile.write(body)

    def do_PUT(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.do_GET()


@pytest.fixture
def credentials(monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "test")


@pytest.mark.parametrize("variable", ["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"])
def test_a_bucket_that_ignores_conditional_writes_is_refused(credentials, monkeypatch, variable):
    with ThreadingHTTPServer(("127.0.0.1", 0), CarelessBucket) as bucket:
        threading.Thread(target=bucket.serve_forever, daemon=True).start()
        monkeypatch.setenv(variable, f"http://127.0.0.1:{bucket.server_port}")
        with pytest.raises(InvalidInputError, match=r"ignores conditional writes \(If-None-Match"):
            Store("s3://bucket").check_writes()
        bucket.shutdown()


def test_an_endpoint_without_a_scheme_is_named(credentials, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "127.0.0.1:9000")
    with pytest.raises(InvalidInputError, match="must begin with http:// or https://"):
        Store("s3://bucket")


def test_a_folder_without_hard_links_is_refused_by_name(monkeypatch, tmp_path):
    def unsupported(*_):
        raise OSError(errno.ENOTSUP, os.strerror(errno.ENOTSUP))

    store = Store(tmp_path)
    monkeypatch.setattr(os, "link", unsupported)
    with pytest.raises(InvalidInputError, match="has no hard links"):
        store.check_writes()
    assert [file.name for file in tmp_path.iterdir()] == ["rollcast.json"]
