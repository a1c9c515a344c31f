import pytest

from cacheplan.providers.refusals import Overflow, overflow_in

LIMIT = "This model's maximum context length is 8192 tokens. However, "


@pytest.mark.parametrize(
    ("message", "sent", "limit"),
    [
        ("prompt is too long: 210345 tokens > 200000 maximum", 210_345, 200_000),
        ("input length and `max_tokens` exceed context limit: 190000 + 20000 > 200000", 190_000, 200_000),
        (LIMIT + "your messages resulted in 9000 tokens.", 9000, 8192),
        (LIMIT + "you requested 10000 tokens (9000 in the messages, 1000 in the completion).", 9000, 8192),
        (LIMIT + "your prompt contains at least 8193 input tokens, for a total of at least 8193 tokens.", None, 8192),
        (
            LIMIT + "you requested 500 output tokens and your prompt contains 990000 characters (more than 984576 "
            "characters, which is the upper bound for 7692 input tokens).",
            None,
            8192,
        ),
        (LIMIT + "your request has 9000 input tokens.", 9000, 8192),
        (
            LIMIT + "you requested about 10000 tokens (8800 of text input, 200 of tool input, 1000 in the output)",
            9000,
            8192,
        ),
        (
            "Input tokens exceed the configured limit of 272,000 tokens. Your messages resulted in 300,001 tokens.",
            300_001,
            272_000,
        ),
        ("Invalid request: Your request exceeded model token limit: 262144 (requested: 270000)", None, 262_144),
        (
            "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).",
            1_200_000,
            1_048_576,
        ),
        ("This model's maximum prompt length is 131072 but the request contains 140000 tokens.", 140_000, 131_072),
        (
            "Prompt contains 40000 tokens and 0 draft tokens, too large for model with 32768 maximum context length",
            40_000,
            32_768,
        ),
        ("request (5000 tokens) exceeds the available context size (4096 tokens), try increasing it", 5000, 4096),
        ("{'type': 'exceed_context_size_error', 'n_prompt_tokens': 5000, 'n_ctx': 4096}", 5000, 4096),
        ("The decoder prompt (length 5000) is longer than the maximum model length of 4096.", 5000, 4096),
        ("Input prompt (2716 tokens) is too long and exceeds limit of 2048", 2716, 2048),
        ("Input is too long for requested model.", None, None),
        ("Your input exceeds the context window of this model.", None, None),
        ("capability_rejected: prompt_too_long", None, None),
    ],
)
def test_too_many_tokens(message, sent, limit):
    assert overflow_in(400, message) == Overflow("tokens", sent, limit)


@pytest.mark.parametrize(
    ("status", "message", "expected"),
    [
        (400, "Too much media: 10 document pages + 107 images > 100", Overflow("images", 107, 90)),
        (400, "Too much media: 120 document pages + 0 images > 100", Overflow("pages", 120, 100)),
        (400, "too many images and documents: 120 + 0 > 100", Overflow("images", None, 100)),
        (400, "At most 4 image(s) may be provided in one request.", Overflow("images", None, 4)),
        (400, "exceed max allowed size for many-image requests: 2000 pixels", Overflow("images", None, 20)),
        (400, "A maximum of 100 PDF pages may be provided.", Overflow("pages", None, 100)),
        (413, "<html>nginx</html>", Overflow("bytes")),
        (400, "Request payload size exceeds the limit: 20971520 bytes.", Overflow("bytes")),
        (429, "Too many tokens, please wait before trying again.", None),
        (413, "Request too large on tokens per minute (TPM): Limit 6000, Requested 9000", None),
        (400, "This request would exceed the rate limit of 40,000 input tokens per minute", None),
        (400, "Invalid 'input[3].call_id': string too long.", None),
        (400, "A maximum of 4 blocks with cache_control may be provided. Found 5.", None),
    ],
)
def test_other_limits_and_what_only_looks_like_one(status, message, expected):
    assert overflow_in(status, message) == expected
