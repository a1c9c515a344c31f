"""The ways in: in-process handlers for httpx2, and a loopback server."""

import asyncio
import math
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import httpx2


class _Body(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    def __init__(self, chunks, broken):
        self._chunks, self._broken = chunks, broken

    def __iter__(self):
        yield from _sent(self._chunks, self._broken)
        if self._broken:
            raise httpx2.RemoteProtocolError("peer closed connection without sending complete message body")

    async def __aiter__(self):
        for chunk in self:
            yield chunk


def _sent(chunks, broken):
    return chunks[: len(chunks) // 2] if broken else chunks


def _exchange(provider, request):
    """How long to wait, and the response, or None if the client gives up first."""
    status, content_type, chunks, fault = provider.handle(request.url.path, request.headers, request.content)
    patience_s = request.extensions.get("timeout", {}).get("read") or math.inf
    response = httpx2.Response(status, headers={"content-type": content_type}, stream=_Body(chunks, fault.drop_stream))
    return min(fault.delay_s, patience_s), None if fault.timeout or fault.delay_s > patience_s else response


def _deliver(request, response):
    if response is None:
        raise httpx2.ReadTimeout("timed out", request=request)
    return response


def respond(provider, request):
    wait_s, response = _exchange(provider, request)
    time.sleep(wait_s)
    return _deliver(request, response)


async def respond_async(provider, request):
    wait_s, response = _exchange(provider, request)
    await asyncio.sleep(wait_s)
    return _deliver(request, response)


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_POST(self):
        content = self.rfile.read(int(self.headers["content-length"]))
        status, content_type, chunks, fault = self.server.provider.handle(
            urlsplit(self.path).path, self.headers, content
        )
        time.sleep(fault.delay_s)
        if fault.timeout:
            return  # Hanging up stands in for a wait that no test could afford.
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("content-type", content_type)
            self.send_header("content-length", str(sum(map(len, chunks))))
            self.end_headers()
            self.wfile.writelines(_sent(chunks, fault.drop_stream))

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def serve(provider):
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.provider = provider
        thread = threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()
