#!/usr/bin/env python3
"""Compare models that `sluice pull` converts with the same checkpoints in transformers.

    tools/check_conversion.py                      tiny random checkpoints, one per architecture
    tools/check_conversion.py OWNER/REPO FOLDER    real ones

Needs torch and transformers. Prints a Markdown table, and exits 1 if a model is outside the tolerance.
"""

import argparse
import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
from huggingface_hub import snapshot_download
from tokenizers import pre_tokenizers

PROSE = (
    "A sluice is a channel with a gate that controls the flow of water. Millers used one to feed the wheel, "
    "and miners built long wooden ones to wash gravel, since gold is heavy and settles behind each ridge."
)
TEXTS = [
    PROSE,
    "I'm sure they'll say IT'S fine, won't they?!  Yes...\n\n\nNo.",
    "In 1984,  12345678 units cost $3.14 each;   42\t007",
    "def f(x):\n    if x >= 10:\n\t\treturn [x ** 2]  # square\r\n",
    "Größe, naïve café; Привет, мир; 你好，世界; مرحبا 🙂👍🏽",
    "   leading and trailing   ",
]
CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "What is a sluice?"}]
TOP = 8
# The largest mean difference in log-probability that passes. The KV cache is F16 whatever the weights are.
TOLERANCE = {"F32": 0.005, "F16": 0.02, "Q8_0": 0.25}

SPLIT = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|%s| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
QWEN_SPLIT, LLAMA_SPLIT = SPLIT % r"\p{N}", SPLIT % r"\p{N}{1,3}"
LLAMA3_ROPE = dict(
    rope_type="llama3", rope_theta=5e5, factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0,
    original_max_position_embeddings=64,
)
GRANITE_SCALES = dict(attention_multiplier=0.1, embedding_multiplier=3.0, residual_multiplier=0.4, logits_scaling=2.0)
# Each is a name, a model type, a pattern that splits text (None is GPT-2's) and settings.
TINY: list[tuple[str, str, str | None, dict[str, Any]]] = [
    ("llama3-rope", "llama", LLAMA_SPLIT, dict(rope_parameters=LLAMA3_ROPE, attention_bias=True)),
    ("llama-linear-rope", "llama", None, dict(rope_parameters=dict(rope_type="linear", rope_theta=1e4, factor=4.0))),
    ("granitemoe", "granitemoe", None, dict(num_local_experts=8, num_experts_per_tok=2, **GRANITE_SCALES)),
    ("qwen2", "qwen2", QWEN_SPLIT, dict(tie_word_embeddings=True)),
    ("qwen3", "qwen3", QWEN_SPLIT, dict(head_dim=64)),
    ("qwen3moe", "qwen3_moe", QWEN_SPLIT,
     dict(head_dim=64, num_experts=8, num_experts_per_tok=2, moe_intermediate_size=32, norm_topk_prob=True)),
    ("olmoe", "olmoe", None, dict(num_experts=8, num_experts_per_tok=2, num_key_value_heads=4)),
]


def train_tokenizer(pattern: str | None) -> transformers.PreTrainedTokenizerFast:
    """Learn merges that ignore word boundaries, so that any difference in splitting changes the tokens."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ignore_merges=pattern == LLAMA_SPLIT))
    tokenizer.pre_tokenizer = to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=480, special_tokens=["<|begin|>", "<|end|>"], initial_alphabet=to_bytes.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator(TEXTS[1:], trainer)
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    if pattern:
        split = pre_tokenizers.Split(tokenizers.Regex(pattern), "isolated")
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, to_bytes])
    if pattern == LLAMA_SPLIT:
        tokenizer.post_processor = tokenizers.processors.TemplateProcessing("<|begin|> $A", special_tokens=[("<|begin|>", 0)])
    template = "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}assistant:"
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<|begin|>", eos_token="<|end|>", chat_template=template
    )


def save_tiny(folder: Path, model_type: str, pattern: str | None, settings: dict[str, Any]) -> None:
    torch.manual_seed(0)
    shape = dict(
        vocab_size=512, hidden_size=128, intermediate_size=64, num_hidden_layers=2, num_attention_heads=4,
        num_key_value_heads=2, max_position_embeddings=1024, bos_token_id=0, eos_token_id=1, pad_token_id=None,
    )
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(model_type, **shape | settings))
    # Fresh norms are all one and fresh biases all zero, which would hide a mix-up of them.
    for name, weights in model.named_parameters():
        torch.nn.init.normal_(weights, mean=1.0 if "norm" in name else 0.0, std=0.1)
    model.to(torch.bfloat16).save_pretrained(folder, max_shard_size="200KB")
    train_tokenizer(pattern).save_pretrained(folder)


@contextlib.contextmanager
def serve(sluice: str, checkpoint: Path, quant: str) -> Iterator[str]:
    """Convert a checkpoint into a scratch store, and give the address of a server for it."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile("w+") as log:
        env = os.environ | {"SLUICE_HOME": home}
        pull = subprocess.run([sluice, "pull", f"{checkpoint}:{quant}"], env=env, capture_output=True, text=True)
        if pull.returncode:
            sys.exit(pull.stderr)
        server = subprocess.Popen([sluice, "serve", pull.stdout.strip(), "--listen", address, "--ctx", "1024"], env=env, stderr=log)
        try:
            while not is_healthy(address):
                if server.poll() is not None:
                    log.seek(0)
                    sys.exit(log.read())
                time.sleep(0.1)
            yield address
        finally:
            server.terminate()
            server.wait()


def is_healthy(address: str) -> bool:
    with contextlib.suppress(OSError), urllib.request.urlopen(f"http://{address}/health"):
        return True
    return False


def post(address: str, route: str, **body: Any) -> Any:
    request = urllib.request.Request(f"http://{address}{route}", json.dumps(body).encode(), {"Content-Type": "application/json"})
    with urllib.request.urlopen(request) as reply:
        return json.load(reply)


def compare_tokens(address: str, tokenizer: transformers.PreTrainedTokenizerFast) -> list[bool]:
    equal = [post(address, "/tokenize", content=text, add_special=True)["tokens"] == tokenizer.encode(text) for text in TEXTS]
    prompt = tokenizer.apply_chat_template(CHAT, add_generation_prompt=True, tokenize=False)
    return equal + [post(address, "/apply-template", messages=CHAT)["tokens"] == tokenizer.encode(prompt, add_special_tokens=False)]


def score(address: str, tokens: list[int], candidates: list[list[int]]) -> torch.Tensor:
    """Give Sluice's log-probability of each candidate after each prefix of tokens."""
    rows = []
    for length, row in enumerate(candidates, 1):
        reply = post(address, "/v1/score", context=tokens[:length], questions=[{"candidates": [[token] for token in row]}])
        rows.append(reply["results"][0]["logprobs"])
    return torch.tensor(rows)


def check(sluice: str, name: str, checkpoint: Path, quants: list[str]) -> bool:
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(checkpoint)
    tokens = tokenizer.encode(PROSE)[:48]
    with torch.no_grad():
        model = transformers.AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)
        expected = model(torch.tensor([tokens])).logits[0].log_softmax(-1).topk(TOP)
    del model
    passed = True
    for quant in quants:
        with serve(sluice, checkpoint, quant) as address:
            equal = compare_tokens(address, tokenizer)
            actual = score(address, tokens, expected.indices.tolist())
        difference, same_best = (actual - expected.values).abs(), int((actual.argmax(-1) == 0).sum())
        print(f"| {name} | {quant} | {sum(equal)} of {len(equal)} | {difference.mean():.4f} | {difference.max():.3f} "
              f"| {same_best} of {len(tokens)} |", flush=True)
        passed &= all(equal) and bool(difference.mean() <= TOLERANCE[quant])
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkpoints", nargs="*", help="repositories or folders")
    parser.add_argument("--sluice", default="bin/sluice", help="the binary to check")
    parser.add_argument("--quant", action="append", choices=list(TOLERANCE), help="default: F32 and Q8_0")
    args = parser.parse_args()
    quants = args.quant or ["F32", "Q8_0"]
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print("| Checkpoint | Type | Texts tokenized alike | Mean difference | Largest | Same best token |\n" + "|---" * 6 + "|")
    results = []
    for name in args.checkpoints:
        folder = name if os.path.isdir(name) else snapshot_download(name, allow_patterns=["*.json", "*.jinja", "*.safetensors"])
        results.append(check(args.sluice, Path(name).name, Path(folder), quants))
    for name, model_type, pattern, settings in [] if args.checkpoints else TINY:
        with tempfile.TemporaryDirectory() as folder:
            save_tiny(Path(folder), model_type, pattern, settings)
            results.append(check(args.sluice, f"random {name}", Path(folder), quants))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
