import pytest

from cacheplan import volatile
from cacheplan.cost_models.catalog import find_model
from cacheplan.providers.cache import PrefixCache
from cacheplan.simulations.audit.as_sent import read_sent
from tests.simulations.sent_requests import LONG_MARK, MARK, RULES, chat, part, tool

BREAKPOINT = {"prompt_cache_breakpoint": {"mode": "explicit"}}


def second(first, then, api="anthropic", gap=10):
    """The usage of `then`, in tokens of which `first` has 10,000."""
    model = find_model(first["model"])
    cache, one, two = PrefixCache(model.cache), read_sent(first, api, model), read_sent(then, api, model)
    one.predicted(cache, 10_000)
    return two.predicted(cache, 10_000 * two.view.size / one.view.size, gap)


def about(*usage):
    return pytest.approx(usage, abs=10)


def test_an_appended_turn_reads_the_request_before_and_writes_the_rest():
    assert second(chat(1), chat(2)) == about(0, 10_000, 2080, 0, 0)


def test_without_markers_nothing_is_cached():
    assert second(chat(1, mark=None), chat(2, mark=None)) == about(12_080, 0, 0, 0, 0)


def test_the_top_level_marker_marks_the_last_block_with_its_lifetime():
    usage = second(chat(1, mark=None, **LONG_MARK), chat(2, mark=None, **LONG_MARK), gap=3000)
    assert usage == about(0, 10_000, 0, 2080, 0)


def test_a_short_entry_is_gone_after_five_minutes():
    assert second(chat(1), chat(2), gap=301).read == 0


@pytest.mark.parametrize(("added", "hits"), [(19, True), (20, False)])
def test_a_marker_looks_back_twenty_positions_itself_included(added, hits):
    later = chat(1, mark=None, **MARK)
    later["messages"][0]["content"] += [part(f"Note {number}") for number in range(added)]
    assert second(chat(1, mark=None, **MARK), later).read == pytest.approx(10_000 * hits)


def test_a_run_of_tool_calls_or_results_is_one_position():
    later = chat(1, mark=None, **MARK)
    later["messages"] += [
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": f"t{n}", "name": "f", "input": {}} for n in range(30)],
        },
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": f"t{n}", "content": "ok"} for n in range(30)],
        },
    ]
    assert second(chat(1, mark=None, **MARK), later).read == pytest.approx(10_000)


def test_tool_choice_loses_the_messages_and_keeps_the_system_text():
    assert 5000 < second(chat(1), chat(2, tool_choice={"type": "any"})).read < 9000


@pytest.mark.parametrize("tools", [[tool("b"), tool("a")], [tool("a"), dict(reversed(tool("b").items()))]])
def test_the_order_of_tools_and_of_their_keys_is_part_of_the_key(tools):
    assert second(chat(1, tools=[tool("a"), tool("b")]), chat(2, tools=tools)).read == 0


def test_a_deferred_tool_is_not_part_of_the_key():
    tools = [tool("a"), tool("b") | {"defer_loading": True}]
    assert second(chat(1, tools=tools[:1]), chat(2, tools=tools)).read == pytest.approx(10_000)


@pytest.mark.parametrize(("model", "hits"), [("claude-haiku-4-5", False), ("claude-sonnet-4-6", True)])
def test_older_models_strip_thinking_at_a_user_turn(model, hits):
    first = chat(1, mark=None, model=model, **MARK)
    thought = [{"type": "thinking", "thinking": "Hm.", "signature": "s"}, {"type": "tool_use", "id": "t", "name": "f"}]
    first["messages"] += [
        {"role": "assistant", "content": thought},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": "ok"}]},
    ]
    turn = [{"role": "assistant", "content": "Done."}, {"role": "user", "content": "Next."}]
    assert second(first, first | {"messages": first["messages"] + turn}).read == pytest.approx(10_000 * hits)


def openai(model, question, mark=None, system=RULES, **more):
    messages = [{"role": "developer", "content": [part(system, mark)]}, {"role": "user", "content": question * 500}]
    return {"model": model, "messages": messages, **more}


def test_implicit_mode_writes_the_tail_and_does_not_reuse_an_unmarked_shared_prefix():
    usage = second(openai("gpt-6.2-sol", "one "), openai("gpt-6.2-sol", "two "), "openai-chat")
    assert usage == about(0, 0, 10_000, 0, 0)


def test_explicit_mode_reads_to_the_mark_and_leaves_the_tail_unwritten():
    one, two = (openai("gpt-6.2-sol", q, BREAKPOINT, prompt_cache_options={"mode": "explicit"}) for q in ("a ", "b "))
    usage = second(one, two, "openai-chat")
    assert usage.read > 9000
    assert usage.written == pytest.approx(0, abs=1e-6)


def test_an_automatic_cache_reuses_the_blocks_before_a_change():
    usage = second(openai("gpt-5.4", "a "), openai("gpt-5.4", "b "), "openai-chat")
    assert 8500 < usage.read < 10_000
    assert usage.written == 0


def with_call(arguments):
    request = chat(1, mark=None, **MARK)
    request["messages"] += [
        {"role": "assistant", "content": [{"type": "tool_use", "id": "t", "name": "f", "input": arguments}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": "ok"}]},
    ]
    return request


def test_the_order_of_a_calls_arguments_is_part_of_the_key():
    assert second(with_call({"a": 1, "b": 2}), with_call({"a": 1, "b": 2})).read == pytest.approx(10_000)
    assert second(with_call({"a": 1, "b": 2}), with_call({"b": 2, "a": 1})).read == 0


def test_a_turn_scoped_message_after_the_marker_costs_no_hit():
    note = {"role": "system", "content": "It is noon.", "clear_at": "next_user_message"}
    first, later = chat(1), chat(2)
    first["messages"].append(note)
    later["messages"].insert(1, note)
    assert second(first, later).read == pytest.approx(10_000, abs=20)


def test_declared_text_in_a_log_stays_where_it_was_sent():
    assert second(chat(1, RULES + volatile("09:00")), chat(2, RULES + volatile("09:01"))).read == 0


def test_history_on_the_server_gives_no_prediction():
    request = {"model": "gpt-5.4", "input": "More.", "previous_response_id": "resp_1"}
    assert read_sent(request, "openai-responses", find_model("gpt-5.4")) is None
