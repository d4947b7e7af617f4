from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import numpy as np
import pandas as pd
import pytest

from nilm_etl.core.errors import InputError
from nilm_etl.meters import MeterOptions, read_meters

# Several of the reader's blocks long.
TABLE = pd.DataFrame({"Time": pd.date_range("2024", periods=99_000, freq="min"), "kW": np.arange(99_000) % 7})
BODIES = {"/good.csv": TABLE.to_csv(index=False).encode(), "/bad.csv": b"no table"}
BODIES["/streamed.csv"] = BODIES["/good.csv"]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = BODIES.get(self.path.partition("?")[0], b"")
        self.send_response(200 if body else 403)
        if not self.path.startswith("/streamed"):
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def url():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://user:secret@127.0.0.1:{server.server_port}/{{}}.csv?token=secret.1".format
        server.shutdown()


@pytest.mark.parametrize("name", ["good", "streamed"])
def test_a_meter_is_named_without_its_urls_token(url, name):
    readings = read_meters(url(name), MeterOptions(meter_per="file")).readings
    np.testing.assert_array_equal(readings[name].values[:, 0], TABLE["kW"])


@pytest.mark.parametrize("name", ["bad", "forbidden"])
def test_errors_name_the_file_and_no_credential(url, name):
    with pytest.raises((InputError, OSError), match=f"{name}.csv") as caught:
        read_meters(url(name))
    assert "secret" not in str(caught.value)
