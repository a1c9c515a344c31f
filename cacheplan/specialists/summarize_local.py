"""A summary made only of copies from the raw history, so that later summaries cannot drift from earlier ones."""

from collections.abc import Iterable, Sequence
from itertools import islice

from cacheplan.planner.protocols import Fee, Summary, SummaryJob
from cacheplan.planner.value.passages import Span
from cacheplan.planner.value.todos import open_todos
from cacheplan.providers.tokens import estimate_tokens
from cacheplan.specialists.entries import Entry, Quote, entries_of
from cacheplan.specialists.needed_lines import needed_lines, terms_known_from
from cacheplan.specialists.pieces import clip

_PREFACE = "History: excerpts copied from earlier turns, oldest first; … marks a gap. Nothing here is a new request."
_SECTIONS = {
    "Intent (what the user had asked):": ("asked",),
    "Progress (what the agent had reported):": ("reported", "remarked"),
    "Calls (some of them; > starts a line of the result; errors may be fixed since):": ("called",),
}
_TODOS = "Next steps (the to-do items that were open then):"
_RECENT_BLOCKS = 2000
_ERROR_CALLS = 12
_LEAST_TOKENS = 8
_SENTENCE_CHARS = 2000
_MISFITS = 20


class LocalSummarizer:
    """A summarizer that only copies whole lines, sentences and fields from the history. No model and no network."""

    fee = Fee()

    def summarize(self, job: SummaryJob) -> Summary:
        size, entries = job.max_tokens, entries_of(job.blocks[-_RECENT_BLOCKS:])
        draft = _Draft(entries, _todo_lines(job), size)
        asked, reported, remarked, called = (
            [entry for entry in reversed(entries) if entry.kind == kind]
            for kind in ("asked", "reported", "remarked", "called")
        )
        draft.add_openings([*asked[:1], *asked[-1:], *asked[1:-1]], max(0.06 * size, 100), 60 if asked[1:] else size)
        draft.add_openings([*reported[:1], *remarked[:2], *reported[1:], *remarked[2:]], max(0.12 * size, 60), 130)
        draft.add_calls(islice((call for call in called[:_ERROR_CALLS] if call.errors), 3), max(0.05 * size, 60))
        draft.add_calls(called, 0.1 * size)
        for text in (*(block.text for block in job.kept[-_RECENT_BLOCKS:]), *(entry.said.text for entry in asked)):
            draft.known |= terms_known_from(text)
        misfits = 0
        for entry, spans in needed_lines(entries, draft.known, draft.room):
            misfits += not draft.add(entry, spans)
            if misfits > _MISFITS:
                break
        # Room is left where the history has few exact terms, as in a chat.
        draft.add_calls(called, draft.room / 2)
        draft.add_openings((entry for entry in reversed(entries) if entry.kind != "called"), draft.room, 400)
        return Summary(draft.written())

    async def asummarize(self, job: SummaryJob) -> Summary:
        return self.summarize(job)


def _todo_lines(job: SummaryJob) -> list[str]:
    """Whole items only, with a count of any that do not fit."""
    items = [
        f"- [{item.status}] " + "\n | ".join("\n".join(item.wording).splitlines()) for item in open_todos(job.blocks)
    ]
    for count in range(len(items), 0, -1):
        lines = [_TODOS, *items[:count], *[f"… and {len(items) - count} more"] * (count < len(items))]
        if estimate_tokens("\n".join([_PREFACE, *lines])) <= job.max_tokens:
            return lines
    return []


class _Draft:
    def __init__(self, entries: Sequence[Entry], todos: list[str], max_tokens: int) -> None:
        self._entries, self._todos, self._max_tokens = entries, todos, max_tokens
        self._added: list[tuple[Entry, bool, list[tuple[Quote, Span]]]] = []
        self._calls: set[object] = set()
        self._topics: set[object] = set()
        self.room = max_tokens - estimate_tokens("\n".join([_PREFACE, *_SECTIONS, *todos]))
        self.known = terms_known_from("\n".join(todos))

    def add(self, entry: Entry, spans: list[tuple[Quote, Span]], limit: float = float("inf")) -> bool:
        """False if it does not fit."""
        subject = [(entry.said, span) for span in entry.subject]
        outcome = [(entry.result, span) for span in entry.outcome] if entry.result else []
        new = [(quote, span) for quote, span in dict.fromkeys(subject + outcome + spans) if span not in quote.spans]
        free = subject if entry.topic in self._topics else []
        text = "".join(f" > {quote.text[slice(*span)]} …\n" for quote, span in new if (quote, span) not in free)
        tokens = estimate_tokens(text if entry.shown else f"{entry.tool} … {text}")
        if tokens > min(self.room, limit):
            return False
        self._added.append((entry, entry.shown, new))
        for quote, span in new:
            quote.spans.add(span)
        entry.shown = True
        self._topics.add(entry.topic)
        self.room -= tokens
        self.known |= terms_known_from(text)
        return True

    def add_openings(self, entries: Iterable[Entry], tokens: float, tokens_each: float) -> None:
        floor = max(self.room - tokens, 0)
        for entry in entries:
            if (left := self.room - floor) < _LEAST_TOKENS:
                break
            if spans := entry.said.opening(min(tokens_each, 0.7 * left), _SENTENCE_CHARS):
                self.add(entry, [(entry.said, span) for span in spans], max(left, self._max_tokens / 8))

    def add_calls(self, entries: Iterable[Entry], tokens: float) -> None:
        """A call that was repeated with the same outcome is listed once."""
        floor = max(self.room - tokens, 0)
        for entry in entries:
            if self.room - floor < _LEAST_TOKENS:
                break
            gist = (entry.topic, *(entry.result.text[slice(*span)] for span in entry.outcome if entry.result))
            if gist not in self._calls:
                self._calls.add(gist)
                if not self.add(entry, []):
                    break

    def written(self) -> str:
        # The estimate of a whole text is sampled, so it can exceed the sum of its parts.
        while (excess := estimate_tokens(text := "\n".join(self._lines())) - self._max_tokens) > 0 and self._added:
            while excess > 0 and self._added:
                entry, was_shown, spans = self._added.pop()
                entry.shown = was_shown
                for quote, span in spans:
                    quote.spans.remove(span)
                excess -= 2 * sum(estimate_tokens(quote.text[slice(*span)]) for quote, span in spans) + 1
        return clip(text, self._max_tokens)

    def _lines(self) -> list[str]:
        lines = [_PREFACE]
        for title, kinds in _SECTIONS.items():
            topics: dict[object, list[Entry]] = {}
            for entry in self._entries:
                if entry.shown and entry.kind in kinds:
                    topics[entry.topic] = [*topics.pop(entry.topic, []), entry]
            lines += [title] * bool(topics)
            lines += (
                line for same in topics.values() for entry in same for line in entry.written(entry is not same[0])
            )
        return lines + self._todos
