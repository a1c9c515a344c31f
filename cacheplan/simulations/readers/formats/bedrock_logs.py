"""Amazon Bedrock's model invocation logs, from S3 or CloudWatch."""

from typing import Any

from cacheplan.providers.usage import Receipt
from cacheplan.simulations.readers.bodies import body_of
from cacheplan.simulations.readers.fields import moment
from cacheplan.simulations.readers.loose_records import Record, add_each, parsed, plain, titles
from cacheplan.simulations.readers.messages import billed, id_of, model_of
from cacheplan.simulations.readers.named_counts import NamedCounts
from cacheplan.simulations.readers.tracing.observations import Observation, Role
from cacheplan.simulations.readers.tracing.reader import TracingReader

_COUNTS = (
    *("input.inputTokenCount", "input.cacheReadInputTokenCount", "input.cacheWriteInputTokenCount"),
    "output.outputTokenCount",
)
_PAGES = ("events", "log_events", "results")
_GREETING = "Permissions are correctly set"
"""Bedrock begins a CloudWatch stream with such a message."""


class BedrockLogs(TracingReader):
    """Reads Bedrock's invocation logs."""

    format = "bedrock"

    @staticmethod
    def recognises(record: Any) -> bool:
        names = titles(record)
        if names & set(map(plain, _PAGES)) and (events := Record(record).items(*_PAGES)):
            return any(BedrockLogs.recognises(_event(one)) for one in events[:2])
        if not names & {"schematype", "modelid", "message"}:
            return False
        entry = _entry(record)
        return entry.label("schema_type") == "ModelInvocationLog" or entry.value(_COUNTS[0]) is not None

    def add(self, record: Any) -> None:
        add_each(self._add_entry, map(_event, Record(record).items(*_PAGES) or [record]))

    def _add_entry(self, record: Any) -> None:
        entry = _entry(record)
        if not (model := entry.label("model_id")):
            if Record(record).label("message").startswith(_GREETING):
                return
            raise ValueError("no modelId")
        found = Observation(
            Role.LONE_CALL if "embed" in model else Role.CALL,
            entry.label("request_id"),
            session=entry.label("request_metadata.conversation_id", "request_metadata.session_id"),
            project=entry.label("request_metadata.project", "account_id"),
            user=entry.label("request_metadata.user", "request_metadata.user_id", "identity.arn"),
            time=moment(entry.value("timestamp")),
            failed=bool(entry.value("error_code")),
        )
        body = parsed(entry.value("output.output_body_json"))
        response = body_of(body) if isinstance(body, dict | list) else {}
        # An application's own profile has an id that does not say which model it stands for.
        found.model = (model_of(response) if "application-inference-profile" in model else "") or model
        found.response_id = id_of(response)
        counts = NamedCounts({path.partition(".")[2]: entry.value(path) for path in _COUNTS})
        # Older entries have the cache counts only in the body, and some models' bodies have none.
        is_whole = _tokens(billed(response, {})) >= _tokens(counts.receipt(False))
        found.read_bill(counts, None, response if is_whole else None, input_includes_cache=False)
        request = parsed(entry.value("input.input_body_json"))
        if isinstance(request, dict):
            is_converse = entry.label("operation").startswith("Converse") or "inferenceConfig" in request
            found.read_content(request | {"modelId" if is_converse else "model": found.model}, response)
        self.keep(found)


def _event(item: Any) -> Any:
    """The API of Logs Insights gives a row as a list of its fields."""
    if not isinstance(item, list):
        return item
    return {one.get("field"): one.get("value") for one in item if isinstance(one, dict)}


def _entry(record: Any) -> Record:
    """CloudWatch holds an entry as the text of a message."""
    fields = Record(record)
    return fields.part("message") if fields.value("message") else fields


def _tokens(receipt: Receipt) -> float:
    return sum(sum(one.usage) for one in receipt.passes)
