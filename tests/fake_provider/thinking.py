"""Binds Anthropic thinking and compaction blocks to the conversation that produced them."""

from .anthropic_rules import THINKING, essence
from .wire import canonical, digest, require, sign, verify


class Binding:
    """Checks the signed blocks of a request, then signs those of its reply.

    Thinking is left out of the prefix hash, as the oldest may be omitted. Each block instead names the one before it
    and how many there were, which exposes a gap or a block brought back.
    """

    def __init__(self, request, system, blocks):
        self._binds = request.model.binds_thinking
        tools = [essence(tool) for tool in request.body.get("tools") or [] if not tool.get("defer_loading")]
        self._head = digest(canonical([tools, [essence(block.data) for block in system]]))
        # The prefix as sent comes first; after a compaction, the prefixes that the summary stands for follow.
        self._prefixes = [self._head]
        self._previous, self._count, self._role, self._summarized_role = None, 0, None, None
        self.dropped = []
        controls = (request.body.get("thinking") or {}).get("block_binding") or {}
        for block in blocks:
            if block.role == self._summarized_role:
                del self._prefixes[1:]
            self._summarized_role = None
            if block.type in THINKING:
                self._check_thinking(block, controls.get("prefix_mismatch_behavior") == "drop_block")
            else:
                self._extend(block)

    def thinking_block(self, text):
        claims = {
            "prefix": self._prefixes[0].hex(),
            "previous": self._previous,
            "count": self._count,
            "bound": self._binds,
        }
        return {"type": "thinking", "thinking": text, "signature": sign(text, claims)}

    def compaction_block(self, text):
        prefixes = [prefix.hex() for prefix in self._prefixes[:8]] if self._binds else []
        claims = {"head": self._head.hex(), "prefixes": prefixes, "role": self._role}
        return {"type": "compaction", "content": text, "signature": sign(text, claims)}

    def _check_thinking(self, block, may_drop):
        signature = block.data["signature" if block.type == "thinking" else "data"]
        claims = verify(block.data.get("thinking", ""), signature)
        require(claims, f"{block.path}: Invalid `signature` in `thinking` block")
        in_run = not self._count or (claims["previous"] == self._previous and self._count <= claims["count"])
        if self._binds and claims["bound"] and not (in_run and bytes.fromhex(claims["prefix"]) in self._prefixes):
            require(
                may_drop,
                f"{block.path}: Invalid `signature` in `thinking` block: bound to a different conversation.",
            )
            self.dropped.append(block.path)
        else:
            self._previous, self._count = signature[-16:], self._count + 1

    def _extend(self, block):
        step = digest(canonical([block.role, block.turn_scoped, essence(block.data)]))
        self._prefixes = [digest(prefix, step) for prefix in self._prefixes]
        self._role = block.role
        if block.type == "compaction" and block.data.get("content"):
            claims = verify(block.data["content"], block.data.get("signature") or "")
            require(claims, f"{block.path}: Invalid `signature` in `compaction` block")
            if claims["head"] == self._head.hex():
                self._prefixes += map(bytes.fromhex, claims["prefixes"])
                self._summarized_role = claims["role"]
