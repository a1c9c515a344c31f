import copy
import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cacheplan.specialists.query import QUERY_FIELD, QueryStripper, add_query_field, strip_query, strip_query_json
from cacheplan.specialists.recall import recall_tool

SCHEMA = {"type": "object", "properties": {"q": {"type": "string"}}, "required": ["q"], "additionalProperties": False}
APIS = ["anthropic", "openai-chat", "openai-responses"]


def tool(api, schema, **more):
    if api == "anthropic":
        return {"name": "find", "input_schema": schema, **more}
    function = {"name": "find", "parameters": schema, **more}
    return {"type": "function", **({"function": function} if api == "openai-chat" else function)}


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("strict", [False, True])
def test_the_field_is_added_to_a_copy_and_required_when_strict(api, strict):
    tools = [tool(api, SCHEMA, strict=strict)]
    before = copy.deepcopy(tools)
    (extended,), names = add_query_field(tools, api)
    schema = extended.get("input_schema") or extended.get("function", extended)["parameters"]
    assert tools == before and names == {"find"}
    assert list(schema["properties"]) == ["q", QUERY_FIELD]
    assert schema["required"] == ["q", QUERY_FIELD][: 1 + strict]


@pytest.mark.parametrize("api", APIS)
def test_tools_without_room_for_the_field_are_left_alone(api):
    tools = [
        {"type": "web_search_20250305", "name": "web_search"},
        recall_tool(api),
        tool(api, {"type": "object", "properties": {QUERY_FIELD: {"type": "integer"}}}),
        tool(api, {"anyOf": [SCHEMA]}),
        tool(api, {"type": "object", "properties": {"child": {"$ref": "#"}}}),
    ]
    assert add_query_field(tools, api) == (tools, frozenset())


def test_tools_in_a_namespace_get_the_field():
    space = {"type": "namespace", "name": "crm", "tools": [tool("openai-responses", SCHEMA)]}
    (extended,), names = add_query_field([space], "openai-responses")
    assert QUERY_FIELD in extended["tools"][0]["parameters"]["properties"] and names == {"find"}


texts = st.text('"\\,:{}[] a表\n', max_size=6) | st.just(QUERY_FIELD)
values = st.recursive(
    st.none() | st.integers() | texts, lambda inner: st.lists(inner) | st.dictionaries(texts, inner), max_leaves=6
)


@given(st.dictionaries(texts, values, max_size=4), texts, st.sampled_from([None, 2]), st.data())
def test_any_split_of_a_stream_gives_the_arguments_without_the_field(others, query, indent, data):
    arguments = dict(data.draw(st.permutations(list({**others, QUERY_FIELD: query}.items()))))
    text = json.dumps(arguments, indent=indent)
    cuts = [0, *sorted(data.draw(st.lists(st.integers(0, len(text))))), len(text)]
    for fragments in ([text[a:b] for a, b in pairwise(cuts)], list(text)):
        stripper = QueryStripper()
        passed = "".join(map(stripper.feed, fragments))
        assert (json.loads(passed), stripper.query) == strip_query(arguments)
    assert arguments[QUERY_FIELD] == query


@pytest.mark.parametrize(
    "text", ["", "{}", '{ "n": 1.10 , "n":2 }', '["compression_query", 1]', '{"a": 1, "cu', "a: b"]
)
def test_other_bytes_pass_unchanged(text):
    assert strip_query_json(text) == (text, "")


def test_an_escaped_key_and_a_null_query_are_stripped():
    assert strip_query_json('{"compression\\u005fquery":null,"a":1}') == ('{"a":1}', "")
