"""CPU time of a growing conversation through `wrap`, over the same calls through the bare SDK.

    python -m benchmarks.wrap_overhead [--tokens 100000]

The endpoint is an in-process transport with a canned answer, so no server's or socket's time dilutes the ratio.
"""

import argparse
import statistics
import time

import httpx2

import cacheplan
from tests.fake_provider import AnthropicAgent, ChatAgent, FakeProvider, ResponsesAgent

TOOL_TOKENS, TIMED_CALLS = 1000, 30


def overhead(kind, tokens, stream, as_dicts):
    """The median milliseconds of a bare and of a wrapped call."""
    provider = FakeProvider(keep_log=False)
    make, inner, answer = provider.anthropic if kind is AnthropicAgent else provider.openai, provider.http_client(), []

    def recording(request):
        answer[:] = [inner.send(request)]
        return replaying(request)

    def replaying(_):
        return httpx2.Response(200, headers=answer[0].headers, content=answer[0].content)

    def client(handler):
        return make(http_client=httpx2.Client(transport=httpx2.MockTransport(handler)))

    usage = {"stream_options": {"include_usage": True}} if stream and kind is ChatAgent else {}
    agent = kind(client(recording), tool_tokens=TOOL_TOKENS, as_dicts=as_dicts, stream=stream, **usage)
    # Nothing may be edited, or the wrapped client would have less to send.
    planner = cacheplan.Planner(settings={"keep_tokens": 10 * tokens})
    callers = kind(client(replaying)), kind(cacheplan.wrap(client(replaying), planner=planner))
    seconds = [], []
    agent.run(max(tokens // TOOL_TOKENS - TIMED_CALLS // 2, 1))
    for _ in range(TIMED_CALLS):
        request = agent.request()
        request |= {key: list(request[key]) for key in ("messages", "input") if key in request}
        agent.run(1)
        for caller, times in zip(callers, seconds, strict=True):
            started = time.process_time()
            reply = caller._create(**request)
            if stream:
                list(reply)
            times.append(time.process_time() - started)
    return [1000 * statistics.median(times) for times in seconds]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tokens", type=int, default=100_000)
    tokens = parser.parse_args().tokens
    print("| API | Streamed | Replies kept as | Bare, ms | Wrapped, ms | Added |\n|---|---|---|---|---|---|")
    for name, kind in (("Anthropic", AnthropicAgent), ("Chat", ChatAgent), ("Responses", ResponsesAgent)):
        for stream, as_dicts in ((False, True), (True, True), (False, False)):
            bare, wrapped = overhead(kind, tokens, stream, as_dicts)
            case = f"{name} | {'yes' if stream else 'no'} | {'dicts' if as_dicts else 'SDK objects'}"
            print(f"| {case} | {bare:.2f} | {wrapped:.2f} | {wrapped / bare - 1:+.0%} |")


if __name__ == "__main__":
    main()
