import sys
from http.server import BaseHTTPRequestHandler

import pytest

from abduce import AbduceError, Client
from abduce.errors import UserError
from abduce.graphstore.files.download import download_dataset
from tests.support import start_http_server


def start_recording_server(paths):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            paths.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"{}")

    return start_http_server(Handler)


@pytest.fixture
def set_proxy(monkeypatch):
    def set_variables(url):
        for name in ("http", "https", "all", "no"):
            monkeypatch.delenv(f"{name.upper()}_PROXY", raising=False)
            monkeypatch.setenv(f"{name}_proxy", "" if name == "no" else url)

    return set_variables


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_local_host_bypasses_proxy(set_proxy, scheme, tmp_path):
    with start_recording_server(proxied_paths := []) as proxy, start_recording_server(direct_paths := []) as url:
        set_proxy(proxy.replace("http", scheme))
        for host in ("127.0.0.1", "localhost", "127.1"):
            with Client(url.replace("127.0.0.1", host), api_key="secret", retries=0) as client:
                client.ready()
        with pytest.raises(UserError, match="not the published file"):
            download_dataset("wn18rr", tmp_path / "out", print, origin=url)
    assert len(direct_paths) == 4 and not proxied_paths


def test_remote_host_is_requested_through_proxy(set_proxy):
    with start_recording_server(proxied_paths := []) as proxy:
        set_proxy(proxy)
        with Client("http://graphs.invalid", retries=0) as client:
            client.ready()
    assert proxied_paths == ["http://graphs.invalid/readyz"]


@pytest.mark.parametrize(
    ("scheme", "expected_hint"), [("socks5", r"httpx\[socks\]"), ("socks4", "starts with http://")]
)
def test_unusable_proxy_error_has_hint_and_omits_password(set_proxy, scheme, expected_hint, monkeypatch):
    monkeypatch.setitem(sys.modules, "socksio", None)
    set_proxy(f"{scheme}://me:password@127.0.0.1:1")
    with pytest.raises(AbduceError, match=expected_hint) as raised:
        Client("http://graphs.invalid")
    assert "password" not in str(raised.value)
