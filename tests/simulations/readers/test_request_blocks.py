from cacheplan.providers.apis import PLAIN_API, read_blocks
from cacheplan.simulations.readers.request_blocks import RequestBlocks, as_written
from tests.simulations.readers.written_logs import chat


def test_a_repeated_message_is_read_once_and_gives_the_same_blocks():
    tools, blocks = [{"type": "function", "function": {"name": "ls"}}], RequestBlocks()
    first, second = (
        {"tools": tools, "messages": [{"role": "system", "content": "Rules"}, *chat(*texts)]}
        for texts in (["Hi"], ["Hi", "Hello", "Hi"])
    )
    before, after = blocks.read(first, PLAIN_API), blocks.read(second, PLAIN_API)
    assert after == read_blocks(second, PLAIN_API)
    assert after[0][0] is before[0][0] and after[1][0] is before[1][0]


def test_the_order_of_keys_tells_values_apart_even_outside_json():
    assert as_written({"a": 1, "b": 2}) != as_written({"b": 2, "a": 1})
    assert as_written({1: b"x", 2: b"y"}) != as_written({2: b"y", 1: b"x"})
