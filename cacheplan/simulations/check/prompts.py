"""Generated text, and requests of it in any API's shape."""

import random
import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from cacheplan.cost_models.models import Model
from cacheplan.providers.apis import read_blocks
from cacheplan.providers.dialect import Dialect, Parts
from cacheplan.providers.plain import Json

OUTPUT_TOKENS = 128
"""Room for a little reasoning, since some servers fail a request that is cut off before its first word."""
QUESTION = "Reply with the one word OK."

# Sentences, since a model may refuse noise. They are alike in length, so that tokens are spread evenly.
_WORDS = (
    ("The",),
    ("blue", "gray", "pink", "gold", "tall", "wide", "flat", "soft"),
    ("lamp", "desk", "coat", "book", "vase", "sofa", "bowl", "drum"),
    ("is in the",),
    ("east", "west", "back", "main", "side", "next", "last", "cold"),
    ("room.", "hall.", "shop.", "yard.", "barn.", "shed.", "wing.", "loft."),
)


def new_text(chars: float) -> str:
    """It opens with a random number, so no cache holds any prefix of it."""
    text = f"Stock list {secrets.randbelow(10**15):015}."
    while len(text) < chars:
        text += " " + " ".join(map(random.choice, _WORDS))
    return text


@dataclass(frozen=True)
class RequestWriter:
    """Writes requests with the dialect's own markers, as the planner does."""

    dialect: Dialect
    model: Model
    model_name: str
    """As the provider spells it."""
    _route: str = field(default_factory=lambda: new_text(0))

    def request(
        self,
        system: str,
        turns: Sequence[str] = (),
        *,
        unmarked: Collection[int] = (),
        long: bool = False,
        tool: bool = False,
    ) -> Json:
        """`turns` are the user's. The system text and each turn end in a marker, but for the turns `unmarked`."""
        dialect, messages = self.dialect, list[Json]()
        for number, text in enumerate([f"{turn} {QUESTION}" for turn in turns] or [QUESTION]):
            if messages:
                messages.append(self._message("model" if dialect.api == "gemini" else "assistant", "OK"))
            message = self._message("user", text)
            messages.append(message if number in unmarked else self._marked(message, long))
        schema = {"type": "object", "properties": {"item": {"type": "string"}}}
        tools = [dialect.tool("find_item", "Says where an item is.", schema)] if tool else []
        opening = [self._marked(self._message("system", system), long)]
        request = dialect.join(self._routed(), Parts(tools, opening, messages))
        dialect.finish(request, self.model)
        return request

    def plain_request(self, text: str) -> Json:
        """With no marker or other option of the cache."""
        return self.dialect.text_request(self.model_name, text, OUTPUT_TOKENS)

    def _routed(self) -> Json:
        """Behind a router, all requests of one check must reach the same cache."""
        request = self.plain_request(self._route)
        return self.dialect.routed(request, self.model, *read_blocks(request, self.dialect.api))

    def _message(self, role: str, text: str) -> Json:
        return self.dialect.with_user_text([], text)[0] | {"role": role}

    def _marked(self, message: Json, long: bool) -> Json:
        return message if self.model.cache.kind == "automatic" else self.dialect.marked(message, 0, self.model, long)
