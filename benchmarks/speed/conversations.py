"""Growing conversations, as the requests that an application would send."""

import io
import json
import sysconfig
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from random import Random

from PIL import Image

from benchmarks.messages import request_of
from cacheplan.providers.plain import Json
from tests.messages import png_part, tool_call, tool_result, user

SHAPES = ("files", "reloaded", "tiny", "huge", "images", "cjk")
WINDOW = 4_000_000
"""Wider than any model's, so that no size forces an edit."""
ROUND_TOKENS, _TINY_ROUND_TOKENS, _IMAGE_ROUND_TOKENS, _CHARS_PER_TOKEN = 2000, 40, 1500, 4
_SYSTEM = "You maintain a Python library. Read what you need before you answer."


@cache
def _library() -> str:
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return "".join(file.read_text("utf-8") for file in files).encode("ascii", "ignore").decode()


def source(start: int, tokens: int) -> str:
    """Text of the standard library."""
    library, chars = _library(), tokens * _CHARS_PER_TOKEN
    start = start * _CHARS_PER_TOKEN % len(library)
    text = library[start : start + chars]
    return text + library[: chars - len(text)]


def requests(api: str, shape: str, tokens: int, calls: int) -> list[Json]:
    """`calls` successive requests, of which the middle one holds about `tokens`."""
    each = {"tiny": _TINY_ROUND_TOKENS, "images": _IMAGE_ROUND_TOKENS}.get(shape, ROUND_TOKENS)
    each = _TINY_ROUND_TOKENS if shape == "huge" else min(each, tokens // calls)
    first = 1 if shape == "huge" else max(tokens // each - calls // 2, 1)
    history: list[Json] = [user("Find out why the parser is slow.")]
    sent = []
    for number in range(1, first + calls):
        size = tokens if shape == "huge" and number == 1 else each
        history += round_of(api, number, shape, size)
        if number >= first:
            request = request_of(api, _SYSTEM, list(history))
            sent.append(json.loads(json.dumps(request)) if shape == "reloaded" else request)
    return sent


def round_of(api: str, number: int, shape: str, tokens: int) -> Iterator[Json]:
    random, call_id, arguments = Random(number), f"call_{number}", {"path": f"lib/module_{number}.py"}
    if shape == "cjk":
        text = "".join(map(chr, random.choices(range(0x4E00, 0x5E00), k=tokens * 4 // 3)))
    else:
        text = source(number * tokens, _TINY_ROUND_TOKENS if shape == "images" else tokens)
    yield tool_call(api, call_id, arguments)
    yield tool_result(api, call_id, text)
    if shape == "images":
        yield user([_image(api, random, round((tokens * 28 * 28) ** 0.5))])


def _image(api: str, random: Random, side: int) -> Json:
    """Noise on a plain ground, so that a million tokens of them stay within a request's bytes."""
    picture, file = Image.new("L", (side, side)), io.BytesIO()
    picture.paste(Image.frombytes("L", (128, 128), random.randbytes(128 * 128)))
    picture.save(file, "PNG", compress_level=1)
    return png_part(api, file.getvalue())
