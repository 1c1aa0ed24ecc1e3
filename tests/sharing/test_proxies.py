"""Proxies and certificates, through the shared cache. Wheels are fetched by the same client."""

import pytest

import daemons
from remotes import builds_with_one_warning, without_network_settings
from server import Server, SocksProxy


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    without_network_settings(monkeypatch, tmp_path)
    with Server(tmp_path / "served") as server:
        monkeypatch.setenv("FERRULE_REMOTE_CACHE", server.url)
        monkeypatch.setenv("FERRULE_REMOTE_WRITE", "1")
        yield server


@pytest.mark.parametrize(
    "start, host, login",
    [
        ("socks4://", "127.0.0.1", None),
        ("socks4a://", "cache.invalid", None),
        (" SOCKS5://me:p%40ss@", "127.0.0.1", "me:p@ss"),
        ("socks5h://", "cache.invalid", None),
    ],
)
def test_socks(start, host, login, server, project, monkeypatch):
    monkeypatch.setenv("FERRULE_REMOTE_CACHE", server.url.replace("127.0.0.1", host))
    monkeypatch.setenv("FERRULE_REMOTE_TRUST_NETWORK", "1")
    with SocksProxy() as proxy:
        monkeypatch.setenv("all_proxy", proxy.url.replace("http://", start))
        project.build()
    assert server.uploads and set(proxy.requests) == {(host, login)}


@pytest.mark.parametrize(
    "no_proxy, is_direct", [("::1/128 127.0.0.0/8", True), ("10.0.0.0/8,127.0.0.0/99,0.1", False)]
)
def test_ranges_in_no_proxy(no_proxy, is_direct, server, project, tmp_path, monkeypatch):
    with Server(tmp_path) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        monkeypatch.setenv("NO_PROXY", no_proxy)
        project.build()
    assert server.uploads and bool(proxy.requests) != is_direct


@pytest.mark.parametrize(
    "name, value, pattern",
    [
        (
            "ALL_PROXY",
            "ftp://me:hidden@127.0.0.1:{}",
            "ALL_PROXY is no valid URL: a proxy's scheme",
        ),
        ("https_proxy", "me:hidden@127.0.0.1:{}0000", "https_proxy is no valid URL: invalid port"),
        ("ALL_PROXY", "socks5://me:hidden@127.0.0.1:{}", "refused.*the proxy in ALL_PROXY"),
        ("SSL_CERT_FILE", "absent.pem", "SSL_CERT_FILE names .*absent.pem`, where there is no"),
    ],
)
def test_a_bad_setting_is_named(name, value, pattern, server, project, monkeypatch):
    monkeypatch.setenv("FERRULE_REMOTE_CACHE", server.url.replace("http", "https"))
    monkeypatch.setenv(name, value.format(daemons.free_port()))
    assert "hidden" not in builds_with_one_warning(project, pattern)


@pytest.mark.parametrize("is_s3", [False, True])
def test_plain_http_to_another_machine_needs_a_secret(is_s3, server, project, monkeypatch):
    elsewhere = server.url.replace("127.0.0.1", "cache.invalid")
    monkeypatch.setenv("FERRULE_REMOTE_CACHE", "s3://builds" if is_s3 else elsewhere)
    monkeypatch.setenv("AWS_ENDPOINT_URL", elsewhere)
    with SocksProxy() as proxy:
        monkeypatch.setenv("all_proxy", proxy.url.replace("http", "socks5h"))
        with pytest.raises(ValueError, match=r"plain HTTP.*FERRULE_REMOTE_TRUST_NETWORK=1"):
            project.build()
        assert not proxy.requests
        monkeypatch.setenv("FERRULE_REMOTE_SECRET", "secret")
        project.build()
    assert server.uploads


def test_nor_does_a_redirect_lead_there(server, project, monkeypatch):
    server.fault, server.target = server.url.replace("127.0.0.1", "cache.invalid"), ""
    with SocksProxy() as proxy:
        monkeypatch.setenv("all_proxy", proxy.url.replace("http", "socks5h"))
        builds_with_one_warning(project, "redirects to plain HTTP on another machine")
    assert {host for host, _ in proxy.requests} == {"127.0.0.1"}
