import asyncio
import gc
import json
import subprocess
import sys

import httpx2
import pytest
from google import genai
from google.genai import errors
from google.oauth2.credentials import Credentials

import cacheplan
from cacheplan.cli import main
from cacheplan.errors import SettingsError
from tests.fake_provider import FakeProvider, Reply, filler
from tests.fake_provider.gemini_agent import gemini_client
from tests.integrations.genai.rig import MODEL, Rig

EDITS = {"keep_tokens": 3000, "summary_tokens": 300}


def ask(client, contents="Hi", **config):
    return client.models.generate_content(model=MODEL, contents=contents, config=config)


def test_neither_client_closes_the_others_connections_by_being_collected():
    with FakeProvider().serve() as url:

        def bare():
            return genai.Client(vertexai=False, api_key="test", http_options={"base_url": url})

        models, kept = cacheplan.wrap(bare()).models, bare()
        cacheplan.wrap(kept)
        gc.collect()
        assert models.generate_content(model=MODEL, contents="Hi").text and ask(kept).text
        with cacheplan.wrap(kept) as wrapped:
            assert isinstance(wrapped, genai.Client)
        with pytest.raises(RuntimeError, match="closed"):
            ask(kept)


def test_the_default_async_transport_streams_through_the_real_server():
    async def text_from(url):
        bare = genai.Client(vertexai=False, api_key="test", http_options={"base_url": url})
        async with cacheplan.wrap(bare.aio, planner=planner) as client:
            chunks = await client.models.generate_content_stream(model=MODEL, contents="Hi")
            return "".join([chunk.text async for chunk in chunks])

    provider, planner = FakeProvider(), cacheplan.Planner()
    with provider.serve() as url:
        assert asyncio.run(text_from(url)) == "Here is answer 00000001."
    assert planner.totals.measured_calls == 1


def test_wrapping_again_replaces_the_options_and_leaves_the_original_bare():
    rig, other = Rig(), cacheplan.Planner()
    ask(cacheplan.wrap(rig.client, planner=other))
    ask(rig.bare)
    assert (rig.planner.totals.calls, other.totals.calls, rig.provider.requests) == (0, 1, 2)


def test_tenants_go_by_the_credential_and_outlast_a_renewed_token():
    provider = FakeProvider()

    def tenant_of(client, **config):
        ask(cacheplan.wrap(client), **config)
        return cacheplan.last_plan().tenant

    def signed_in(token, user):
        client = gemini_client(provider, vertex=True)
        client._api_client._credentials = Credentials(token, refresh_token=user, client_id="one application")
        return client

    keys = [gemini_client(provider, vertex, secret) for vertex in (False, True) for secret in ("a", "b")]
    tenants = [*map(tenant_of, [*keys, signed_in("t1", "ann"), signed_in("t1", "bob")])]
    tenants.append(tenant_of(keys[0], http_options={"headers": {"x-goog-api-key": "c"}}))
    assert len(set(tenants)) == 7
    assert [tenant_of(gemini_client(provider, secret="a")), tenant_of(signed_in("t2", "ann"))] == tenants[:5:4]


def test_default_credentials_keep_their_tenant_once_the_sdk_has_found_them(monkeypatch):
    found = Credentials("token", refresh_token="ann")
    monkeypatch.setattr("google.genai._api_client.load_auth", lambda project: (found, project))
    bare, plans = gemini_client(FakeProvider(), vertex=True), []
    bare._api_client._credentials = None  # as in a client that is given only its project
    for _ in range(2):
        ask(cacheplan.wrap(bare, on_plan=plans.append))
    assert bare._api_client._credentials is found and plans[0].tenant == plans[1].tenant


def test_a_regional_vertex_endpoint_is_priced_higher():
    rig = Rig(vertex=True, client={"location": "us"})
    rig.run(1)
    assert rig.planner.totals.spent_usd == pytest.approx(1.1 * rig.provider.cost_usd)


def test_no_tag_is_sent_by_any_resource():
    sent, text = [], cacheplan.pinned("Hi")

    def record(request):
        sent.append(request.content.decode())
        return httpx2.Response(200, json={"id": "one", "status": "completed"})

    client = Rig(client={"httpx_client": httpx2.Client(transport=httpx2.MockTransport(record))}).client
    ask(client, text, system_instruction=text, http_options={"extra_body": {"labels": {"note": text}}})
    client.models.generate_content(model="tunedModels/mine", contents=text)
    client.models.count_tokens(model=MODEL, contents=text)
    client.models.embed_content(model="gemini-embedding-001", contents=text)
    client.caches.create(model=MODEL, config={"contents": text})
    client.batches.create(model=MODEL, src=[{"contents": text}])
    client.interactions.create(model=MODEL, input=text)
    assert len(sent) == 7 and all('"Hi"' in body and "cacheplan:" not in body for body in sent)


@pytest.mark.parametrize("awaited", [False, True])
def test_a_summary_goes_unstreamed_with_the_callers_headers_and_labels(awaited):
    def wordy(call):
        reply = Reply(filler(2500, call.serial), [("read_file", {"path": str(call.serial)})])
        return rig.provider.default_responder(call) if call.is_summary else reply

    options = {"headers": {"x-team": "a"}, "extra_body": {"labels": {"team": "a"}}}
    rig = Rig(EDITS | {"models": {MODEL: {"window": 30_000}}}, vertex=True, client=options, responder=wordy)
    rig.run(12, awaited, tool_tokens=10, stream=True)
    summary = next(record for record in rig.provider.log if record.is_summary)
    assert summary.path.endswith(f"/projects/p/locations/global/publishers/google/models/{MODEL}:generateContent")
    assert summary.headers["x-team"] == summary.body["labels"]["team"] == "a" and summary.bill.read
    assert "Summary: " in json.dumps(rig.provider.log[-1].body) and not rig.provider.rejected


@pytest.mark.parametrize("stream", [False, True])
def test_when_an_edited_request_is_refused_the_callers_own_is_sent(stream):
    rig = Rig(EDITS | {"miss_price": 0})
    agent = rig.run(12, tool_tokens=6000, stream=stream)
    assert rig.planner.totals.compressions
    rig.provider.script(status=400)
    agent.run(1)
    refused, answered = (json.dumps(record.body) for record in rig.provider.log[-2:])
    first_result = json.dumps(agent.history[2].parts[0].function_response.response["output"])
    assert first_result in answered and first_result not in refused


def test_an_overflow_in_a_streams_first_event_is_recovered_from():
    provider = FakeProvider(window=20_000)

    def in_stream(request):
        response = provider.http_client().send(request)
        if response.status_code == 200:
            return response
        return httpx2.Response(200, content=b"data: %s\r\n\r\n" % response.read())

    rig = Rig(
        EDITS | {"miss_price": 50}, client={"httpx_client": httpx2.Client(transport=httpx2.MockTransport(in_stream))}
    )
    assert len(rig.run(8, tool_tokens=3000, stream=True).replies) == 8 and provider.rejected


def test_a_broken_or_abandoned_stream_books_no_guess_and_the_next_call_works():
    rig = Rig()
    rig.provider.script(drop_stream=True)
    with pytest.raises(httpx2.RemoteProtocolError):
        list(rig.client.models.generate_content_stream(model=MODEL, contents="Hi"))
    chunks = rig.client.models.generate_content_stream(model=MODEL, contents="Hello")
    assert next(chunks).text
    chunks.close()
    assert ask(rig.client).text and rig.planner.totals.measured_calls == 1


def test_an_unknown_model_gets_the_providers_own_error():
    with pytest.raises(errors.ClientError, match="404"):
        Rig().client.models.generate_content(model="house-7", contents="Hi")


@pytest.mark.parametrize("option", ["recall", "compression_query"])
def test_options_that_would_change_a_signed_reply_are_refused(option):
    with pytest.raises(SettingsError, match=option):
        Rig(wrap={option: True})


@pytest.mark.parametrize("content", [False, True])
def test_recorded_calls_are_audited_at_their_bill(tmp_path, capsys, content):
    rig = Rig(None)
    planner = cacheplan.Planner(clock=rig.provider.clock, record=tmp_path / "calls.jsonl", record_content=content)
    rig.client = cacheplan.wrap(rig.bare, planner=planner)
    rig.run(5)
    main(["audit", str(tmp_path / "calls.jsonl"), "--json"], standalone_mode=False)
    audit = json.loads(capsys.readouterr().out)
    assert audit["cost_usd"] == pytest.approx(rig.provider.cost_usd, rel=0.001)


def test_planning_gemini_does_not_need_the_sdk():
    request = {"model": MODEL, "contents": [{"parts": [{"text": "Hi"}]}]}
    code = f"import sys, cacheplan; assert cacheplan.Planner().plan({request}, 'gemini').decision; print(*sys.modules)"
    assert "google.genai" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()
