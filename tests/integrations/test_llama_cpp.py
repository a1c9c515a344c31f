"""Predicted beside reported cached tokens, on a prefix cache that we did not write. Opt-in:

    pip install gguf huggingface-hub ml-dtypes safetensors
    LLAMA_SERVER=/path/to/llama-server pytest -s tests/integrations/test_llama_cpp.py

It downloads HuggingFaceTB/SmolLM2-135M-Instruct (270 MB).
"""

import json
import os
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import httpx2
import openai
import pytest

import cacheplan
from tests.fake_provider import filler

pytestmark = pytest.mark.skipif("LLAMA_SERVER" not in os.environ, reason="set LLAMA_SERVER to llama.cpp's server")


def convert(source, target):
    import gguf
    import ml_dtypes  # noqa: F401  (lets NumPy read bfloat16)
    from safetensors.numpy import load_file

    config, vocabulary = (json.loads((source / name).read_bytes()) for name in ("config.json", "tokenizer.json"))
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    tokens = sorted(vocabulary["model"]["vocab"], key=vocabulary["model"]["vocab"].get)
    special = {token["content"] for token in vocabulary["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if one in special else gguf.TokenType.NORMAL for one in tokens])
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weights in load_file(source / "model.safetensors").items():
        if count := heads.get(name.split(".")[-2]):  # llama.cpp interleaves the halves of each rotary head
            weights = weights.reshape(count, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        writer.add_tensor(names.get_name(name, [".weight"]), weights.astype("f2" if weights.ndim == 2 else "f4"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.fixture
def server_url(tmp_path):
    from huggingface_hub import snapshot_download

    source = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"])
    convert(Path(source), model := tmp_path / "model.gguf")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --ctx-size 8192 --parallel 1 --threads 1 --log-disable".split()
    with subprocess.Popen([os.environ["LLAMA_SERVER"], "--model", model, *options]) as server:
        try:
            for _ in range(600):
                with suppress(httpx2.TransportError):
                    if server.poll() is not None or httpx2.get(f"http://127.0.0.1:{port}/health").is_success:
                        break
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def test_predicted_cached_tokens_are_close_to_those_that_llama_cpp_reports(server_url):
    # A server of one's own has no prices, so these stand for the time that a token takes.
    model = {"cache": "self-hosted", "input_mtok": 1, "read_mtok": 0.05, "output_mtok": 4, "window": 1800}
    settings = {"models": {"smollm": model}, "keep_tokens": 300, "summary_tokens": 100}
    planner = cacheplan.Planner(settings=settings, summarizer="local")
    client = cacheplan.wrap(openai.OpenAI(base_url=server_url, api_key="none"), planner=planner)
    history, rows = [{"role": "system", "content": "Answer briefly.\n" + filler(300)}], []
    for turn in range(12):
        if turn == 4:
            history[0] = {"role": "system", "content": "Today, answer in one word.\n" + filler(300)}
        history.append({"role": "user", "content": f"What comes after note {turn}?"})
        reply = client.chat.completions.create(model="smollm", messages=history, max_tokens=6, temperature=0)
        history.append({"role": "assistant", "content": reply.choices[0].message.content})
        history.append({"role": "user", "content": "Show the log."})
        history.append({"role": "assistant", "content": filler(140, turn)})
        plan = cacheplan.last_plan()
        rows.append((plan.action, plan.observation.usage.prompt, plan.predicted.read, plan.observation.usage.read))
    print("\naction, prompt, predicted cached, reported cached", *rows, sep="\n")
    assert "summarize" in {action for action, *_ in rows}
    assert sum(abs(predicted - read) for *_, predicted, read in rows) < 0.1 * sum(row[1] for row in rows)
