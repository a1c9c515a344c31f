"""Where a request may go, who may send one, how large it may be, and what is logged."""

import base64
import gzip
import json
import logging
import socket
import zlib
from urllib.parse import urlsplit

import pytest
import zstandard
from yarl import URL

from cacheplan.errors import SettingsError
from cacheplan.proxy import bodies
from cacheplan.proxy.admission import Admission
from cacheplan.proxy.callers import tenant_of
from cacheplan.proxy.errors import ProxyError
from cacheplan.proxy.routing import Upstreams, base_url
from tests.fake_provider import filler
from tests.messages import user
from tests.proxy.servers import KEY, eventually, proxy_to

SHORT = {"model": "claude-sonnet-4-6", "max_tokens": 50, "messages": [user("Hi")]}
OPENAI, ANTHROPIC = {"authorization": "Bearer sk-proj-1"}, {"anthropic-version": "2023-06-01"}
GEMINI_PATH = "/v1beta/models/gemini-4-neon:generateContent"


@pytest.mark.parametrize(
    ("path", "headers", "url"),
    [
        ("/v1/messages", {}, "https://api.anthropic.com/v1/messages"),
        ("/api/hello", {}, "https://api.anthropic.com/api/hello"),
        ("/v1/models", ANTHROPIC | {"authorization": "Bearer x"}, "https://api.anthropic.com/v1/models"),
        ("/messages", ANTHROPIC, "https://api.anthropic.com/v1/messages"),
        ("/v1/chat/completions", {"authorization": "Bearer sk-ant-1"}, "https://api.anthropic.com/v1/chat/completions"),
        ("/v1/models", OPENAI, "https://api.openai.com/v1/models"),
        ("/responses", OPENAI, "https://api.openai.com/v1/responses"),
        ("/v1/responses", {"chatgpt-account-id": "1"}, "https://chatgpt.com/backend-api/codex/responses"),
        (GEMINI_PATH, {}, f"https://generativelanguage.googleapis.com{GEMINI_PATH}"),
        ("/cacheplan/openai/files", {}, "https://api.openai.com/v1/files"),
        ("//other.test/v1/models", OPENAI, "https://api.openai.com/v1//other.test/v1/models"),
    ],
)
def test_each_api_goes_to_its_own_provider(path, headers, url):
    assert str(Upstreams().target(path, "", headers).url) == url


@pytest.mark.parametrize(
    ("path", "headers"),
    [
        ("/v1/chat/completions", {"authorization": "Bearer sk-or-v1-1"}),
        ("/v1/messages", ANTHROPIC | {"x-api-key": "sk-or-v1-1"}),
        ("/v1/chat/completions", {"authorization": "Bearer AIza1"}),
        ("/v1/chat/completions", {"authorization": "Bearer ollama"}),
        ("/v1/chat/completions", {"authorization": "Bearer EMPTY"}),
        ("/v1/chat/completions", {}),
        ("/openai/v1/responses", {"api-key": "1"}),
        ("/favicon.ico", {}),
        ("/v1/chat/completions", {"authorization": "Bearer sk-0123456789abcdef"}),
        ("/api/v1/chat/completions", {"authorization": "Bearer sk-litellm"}),
        ("/api/chat", {}),
        ("/cacheplan/openai/deployments/d/chat/completions", {"api-key": "1"}),
        ("/cacheplan/openai/responses?api-version=1", {"authorization": "Bearer eyJ"}),
    ],
)
def test_a_request_for_an_unknown_vendor_goes_nowhere(path, headers):
    with pytest.raises(ProxyError, match="--upstream"):
        Upstreams().target(*path.partition("?")[::2], headers)


@pytest.mark.parametrize(
    ("upstream", "path", "url"),
    [
        ("http://a.test", "/v1/responses", "http://a.test/v1/responses"),
        (" HTTP://A.test/api/v1/ ", "/v1/chat/completions", "http://a.test/api/v1/chat/completions"),
        ("http://a.test/v1beta/openai", "/v1/chat/completions", "http://a.test/v1beta/openai/chat/completions"),
        ("http://a.test/openai", "/v1/chat/completions", "http://a.test/openai/v1/chat/completions"),
        ("http://v1", "/v1/messages", "http://v1/v1/messages"),
    ],
)
def test_a_version_that_both_urls_have_is_sent_once(upstream, path, url):
    assert str(Upstreams(only=base_url(upstream, "")).target(path, "", {}).url) == url


@pytest.mark.parametrize(
    "text", ["", "a.test", "localhost:8000", "ftp://a.test", "http://me:key@a.test", "http://a.test?key=1"]
)
def test_a_bad_upstream_is_named_without_being_quoted(text):
    with pytest.raises(SettingsError, match=r"^--upstream: ") as raised:
        base_url(text, "--upstream")
    assert "a.test" not in str(raised.value)


@pytest.mark.parametrize("path", ["/v1/../admin", "/v1/%2e%2e/admin", "/v1/..%2fadmin"])
def test_a_path_cannot_leave_the_upstreams_own(proxy, upstream, path):
    assert proxy.send(path, SHORT).status == 400 and not upstream.seen


@pytest.mark.parametrize(
    "header",
    [
        {"host": "other.test"},
        {"host": "localhost.other.test:80"},
        {"host": "other.test@localhost"},
        {"host": "192.0.2.1"},
        {"origin": "https://other.test"},
        {"origin": "null"},
        {"origin": "http://localhost:1"},
    ],
)
def test_foreign_hosts_and_origins_are_refused(proxy, upstream, header):
    assert proxy.send("/v1/messages", SHORT, KEY | header).status == 403 and not upstream.seen
    assert proxy.send("/cacheplan/", None, header, "GET").status == 403


def test_our_own_names_and_those_allowed_are_served(upstream):
    admission = Admission.of(["Planner.test:8484"], ["https://App.test/"])
    with proxy_to(upstream, admission=admission) as proxy:
        headers = [{"host": name} for name in ("LOCALHOST:1", "[::1]:1", "planner.test")]
        for header in (*headers, {"origin": "https://app.test"}, {"origin": proxy.url}):
            assert proxy.send("/v1/messages", SHORT, KEY | header).status == 200


def test_a_stated_length_over_the_limit_is_refused_before_the_body_comes(proxy, upstream):
    response = proxy.send("/v1/messages", None, KEY | {"content-length": str(bodies.MOST_BYTES + 1)})
    assert response.status == 413 and b"128 MiB" in response.content and not upstream.seen


@pytest.mark.parametrize("encoding", ["chunked", "gzip", "deflate", "zstd"])
def test_a_body_that_turns_out_too_large_is_refused(proxy, upstream, monkeypatch, encoding):
    monkeypatch.setattr(bodies, "MOST_BYTES", 2**20)
    content, connection = b" " * (2**20 + 1), proxy.connect()
    if encoding == "chunked":
        connection.request("POST", "/v1/messages", iter([content]), KEY)
    else:
        compress = {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstandard.compress}[encoding]
        connection.request("POST", "/v1/messages", compress(content), KEY | {"content-encoding": encoding})
    assert connection.getresponse().status == 413 and not upstream.seen
    connection.close()


@pytest.mark.parametrize(
    ("depth", "status"), [(bodies.MOST_DEPTH - 1, 200), (bodies.MOST_DEPTH + 1, 400), (10**6, 400)]
)
def test_nesting_is_limited(proxy, upstream, depth, status):
    content = json.dumps(SHORT | {"system": filler(3000), "deep": "here"}).replace('"here"', "[" * depth + "]" * depth)
    response = proxy.send("/v1/messages", content.encode())
    assert response.status == status and (b"200 levels" in response.content) == (status == 400)


def test_each_credential_is_a_tenant(proxy, monkeypatch):
    tenants = []
    monkeypatch.setattr(proxy.handler.activity, "add", lambda plan, failure: tenants.append(plan.tenant))
    same = [{"x-api-key": "a", "idempotency-key": str(n), "x-stainless-retry-count": str(n)} for n in range(2)]
    others = [{"x-api-key": "b"}, {"authorization": "Bearer a"}, {"x-api-key": "a", "anthropic-workspace-id": "w"}]
    for headers in same + others:
        proxy.send("/v1/messages", SHORT, headers)
    for key in "ab":
        proxy.send(f"/v1/messages?key={key}", SHORT, {})
    assert eventually(lambda: len(tenants) == 7) and len(set(tenants)) == 6 and tenants[0] == tenants[1]


def jwt(**claims):
    return f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.c2ln"


def test_a_renewed_token_keeps_its_tenant_only_where_its_owner_is_named():
    def tenant(token, path="/v1/messages"):
        return tenant_of("base", URL(path), {"authorization": f"Bearer {token}"})

    ann, vertex = {"iss": "login", "sub": "ann"}, "/v1/projects/{}/locations/us/publishers/google/models/m:x".format
    assert tenant(jwt(**ann, exp=1, jti="a")) == tenant(jwt(**ann, exp=2, jti="b"))
    assert tenant("ya29.a", vertex("p")) == tenant("ya29.b", vertex("p"))
    apart = [
        *(tenant(jwt(**ann | other, exp=1)) for other in ({}, {"sub": "bob"}, {"iss": "other"}, {"tid": "t"})),
        *(tenant(jwt(**ann, key=key)) for key in "ab"),
        *(tenant(jwt(iss="login", exp=at)) for at in (1, 2)),
        *(tenant("ya29.a", vertex(project)) for project in "pq"),
        *(tenant(token, vertex("p")) for token in ("a", "b")),
        *map(tenant, ("ya29.a", "ya29.b", "a.b.c", "a.W10.c", "a.\u00e9.c")),
    ]
    assert len(set(apart)) == len(apart)


def test_no_prompt_text_or_key_is_logged_or_shown(proxy, upstream, caplog):
    caplog.set_level(logging.INFO)
    headers = KEY | {"x-api-key": "confidential"}
    for number in range(6):
        proxy.send(
            "/v1/messages?key=confidential", SHORT | {"system": f"confidential {number}\n{filler(3000)}"}, headers
        )
    proxy.send("/v1/messages", SHORT | {"messages": [user([{"type": "tool_result", "tool_use_id": "confidential"}])]})
    proxy.send("/v1/messages", SHORT | {"messages": [{"role": "confidential", "content": "confidential"}]})
    proxy.send("/v1/messages", SHORT, headers | {"host": "confidential.test"})
    address = urlsplit(proxy.url)
    with socket.create_connection((address.hostname, address.port), 10) as connection:
        connection.sendall(b"POST /v1/messages HTTP/1.1\r\nconfidential \x00\r\n\r\n")
        assert b" 400 " in connection.recv(100)
    assert eventually(lambda: len(proxy.handler.figures().plans) == 8) and caplog.text
    assert "confidential" not in caplog.text + proxy.page() + proxy.page("metrics") + proxy.page("worker")
