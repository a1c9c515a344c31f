"""vLLM, SGLang, llama.cpp and Ollama: what each says of itself, of its cache, and of a prompt that is too long.

    server = FakeServer("ollama", window=8000)
    ChatAgent(server.openai(), MODEL).run(20)
    server.prefill_tokens, server.pages_asked
    server.shortened                            # how many prompts lost their oldest messages without a word

Each has a strict chat template, and a cache that never expires. `reports_reads` is the flag that vLLM and SGLang need
to report cached tokens, and `caches=False` is a cache that other traffic keeps emptying.
"""

import orjson

from .cache import PrefixCache
from .models import Model
from .openai_chat import Chat
from .prompt import Prompt
from .provider import Answer, FakeProvider
from .wire import Rejected, Request, require, sse

MODEL = "house-8b"
SOFTWARE = ("vllm", "sglang", "llamacpp", "ollama")
_WEIGHTS = Model(0, 0, min_prefix=32, cache_step=32, strict_template=True)
_TOO_LONG = {
    "vllm": "This model's maximum context length is {window} tokens. However, you requested {output} output tokens and "
    "your prompt contains at least {counted} input tokens, for a total of at least {total} tokens.",
    "sglang": "Input length ({prompt} tokens) exceeds the maximum allowed length ({window} tokens).",
    "llamacpp": "request ({prompt} tokens) exceeds the available context size ({window} tokens), try increasing it",
}


class FakeServer(FakeProvider):
    def __init__(self, software, *, window=32_000, model=MODEL, reports_reads=False, caches=True, **options):
        super().__init__(window=window, **options)
        self.software, self.model, self.reports_reads, self.caches = software, model, reports_reads, caches
        self.is_loaded, self.shortened, self.pages_asked = False, 0, []
        self._cache = PrefixCache(lambda: 0)

    @property
    def prefill_tokens(self):
        return sum(record.bill.plain for record in self.log if record.bill)

    def page(self, path):
        self.pages_asked.append(path)
        pages, entry = {}, {"id": self.model, "object": "model", "owned_by": self.software}
        if self.software == "ollama":
            entry |= {"id": f"{self.model}:latest", "owned_by": "library"}
            pages["/api/ps"] = {"models": [{"name": entry["id"], "context_length": self.window}] * self.is_loaded}
        elif self.software == "llamacpp":
            entry |= {"id": "weights.gguf", "meta": {"n_ctx_train": 131_072}}
            pages["/props"] = {"default_generation_settings": {"n_ctx": self.window}}
        else:
            entry["max_model_len"] = self.window
        pages["/v1/models"] = {"object": "list", "data": [entry]}
        return Answer(200, "application/json", [orjson.dumps(pages[path])]) if path in pages else super().page(path)

    def _read(self, api, record, content):
        require(api is Chat, f"Not found: {record.path}")
        record.api, record.body = api.name, (body := orjson.loads(content))
        request = Request(body, record.headers, self.model, _WEIGHTS, self.chars_per_token, False, self.requests)
        endpoint, self.is_loaded = _Served(request, self), True
        prompt, output = endpoint.prompt.tokens, (endpoint.max_output or 0) * (self.software == "vllm")
        if self.software == "ollama":
            self.shortened += prompt > self.window
            endpoint.keep_latest(self.window)
        elif prompt + output > self.window:
            total = self.window + 1  # where vLLM stops counting
            numbers = {"window": self.window, "prompt": prompt, "output": output, "total": total}
            raise Rejected(_TOO_LONG[self.software].format(counted=total - output, **numbers))
        return endpoint


class _Served(Chat):
    def __init__(self, request, server):
        self._server, self._starts = server, []
        super().__init__(request)

    def add_message(self, path, role, content, label=""):
        self._starts += [] if role == "system" else [len(self.prompt.units)]
        super().add_message(path, role, content, label)

    def keep_latest(self, window):
        """Drops the oldest messages, but not the system's or the last, until the rest fit."""
        units, starts = self.prompt.units, self._starts
        before = [0, *(unit.end for unit in units)]
        room = window - before[starts[0]]
        first = next((at for at in starts if self.prompt.tokens - before[at] <= room), starts[-1])
        self.prompt = Prompt(self.prompt.chars_per_token)
        for at in (*range(starts[0]), *range(first, len(units))):
            self.prompt.add(units[at].kind, "", units[at].data, units[at].end - before[at])

    def answer(self, reply, cache):
        server = self._server
        response, bill = super().answer(reply, cache if server.caches else PrefixCache(lambda: 0))
        usage = response["usage"]
        del usage["prompt_tokens_details"]
        if server.software == "llamacpp":
            response["timings"] = {"cache_n": bill.read, "prompt_n": bill.plain, "predicted_n": bill.output}
        elif server.software != "ollama":
            usage["prompt_tokens_details"] = {"cached_tokens": bill.read} if server.reports_reads else None
        return response, bill

    def stream(self, response):
        """llama.cpp's timings are in the last chunk, whichever that is."""
        *chunks, last, done = super().stream({key: value for key, value in response.items() if key != "timings"})
        timings = {"timings": response["timings"]} if "timings" in response else {}
        return [*chunks, sse(orjson.loads(last.removeprefix(b"data: ")) | timings), done]
