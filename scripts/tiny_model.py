"""Converts a small chat model for llama.cpp: python scripts/tiny_model.py FILE.gguf"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def download(name: str) -> bytes:
    return Path(hf_hub_download(MODEL, name)).read_bytes()


def tensors() -> Iterator[tuple[str, np.ndarray]]:
    """numpy has no bfloat16, which is the upper half of a float32."""
    file = download("model.safetensors")
    start = 8 + int.from_bytes(file[:8], "little")
    index = json.loads(file[8:start])
    index.pop("__metadata__", None)
    for name, entry in index.items():
        assert entry["dtype"] == "BF16", entry
        first, last = entry["data_offsets"]
        halves = np.frombuffer(file, "<u2", (last - first) // 2, start + first)
        yield name, (halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])


def interleaved(rows: np.ndarray, head_size: int) -> np.ndarray:
    """The rows that rotate together lie half a head apart here, and side by side in llama.cpp."""
    within_head = np.arange(head_size).reshape(2, -1).T.ravel()
    return rows[np.add.outer(np.arange(0, len(rows), head_size), within_head).ravel()]


def describe_network(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    for add, key in (
        (writer.add_block_count, "num_hidden_layers"),
        (writer.add_head_count, "num_attention_heads"),
        (writer.add_head_count_kv, "num_key_value_heads"),
        (writer.add_embedding_length, "hidden_size"),
        (writer.add_feed_forward_length, "intermediate_size"),
        (writer.add_context_length, "max_position_embeddings"),
        (writer.add_rope_freq_base, "rope_theta"),
        (writer.add_layer_norm_rms_eps, "rms_norm_eps"),
        (writer.add_bos_token_id, "bos_token_id"),
        (writer.add_eos_token_id, "eos_token_id"),
    ):
        add(config[key])


def describe_tokens(writer: gguf.GGUFWriter) -> None:
    tokenizer = json.loads(download("tokenizer.json"))
    by_id = {id: text for text, id in tokenizer["model"]["vocab"].items()}
    kinds = [gguf.TokenType.NORMAL] * len(by_id)
    for added in tokenizer["added_tokens"]:
        kinds[added["id"]] = gguf.TokenType.CONTROL
    writer.add_token_list([by_id[id] for id in range(len(by_id))])
    writer.add_token_types(kinds)
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_add_bos_token(False)
    writer.add_chat_template(json.loads(download("tokenizer_config.json"))["chat_template"])


def main(target: Path) -> None:
    config, unfinished = json.loads(download("config.json")), target.with_suffix(".part")
    writer = gguf.GGUFWriter(unfinished, "llama")
    describe_network(writer, config)
    describe_tokens(writer)
    renamed = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, values in tensors():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            values = interleaved(values, config["hidden_size"] // config["num_attention_heads"])
        precision = np.float32 if values.ndim == 1 else np.float16
        writer.add_tensor(
            f"{renamed[name.removesuffix('.weight')]}.weight", values.astype(precision)
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    unfinished.rename(target)


main(Path(sys.argv[1]))
