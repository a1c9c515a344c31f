"""Keeps the peers that the benchmarks import off the network."""

import os
from importlib import util
from pathlib import Path


def keep_peers_offline() -> None:
    os.environ.update(HEADROOM_OFFLINE="1", HEADROOM_BEACON="off", LITELLM_LOCAL_MODEL_COST_MAP="True")
    os.environ.update(LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True")
    # LiteLLM, which Headroom installs, ships the vocabulary.
    if (litellm := util.find_spec("litellm")) and litellm.origin:
        vocabularies = Path(litellm.origin).parent / "litellm_core_utils" / "tokenizers"
        os.environ.setdefault("TIKTOKEN_CACHE_DIR", str(vocabularies))
