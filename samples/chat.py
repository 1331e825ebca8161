"""A chat with SmolLM2. Each line that you type is a message, and the cache stays in the engine between them.

The tokenizer and the exporters are in the environment that `scripts/bench` installs. From the project's root:

    python=~/.cache/actorflow/rivals/bin/python
    PYTHONPATH=build/python $python samples/chat.py $($python -m bench.models smollm2-int4)
"""

import argparse
import os
import sys
from collections.abc import Iterator

import numpy as np
from transformers import AutoTokenizer, TextStreamer

import actorflow


def continuation(state: actorflow.StatefulModel, unread: list[int]) -> Iterator[int]:
    """Reads tokens after those in the cache, and then goes on with the likeliest one each time."""
    names = [info.name for info in state.inputs]
    while True:
        start = state.length
        inputs = {
            "input_ids": np.array([unread]),
            "attention_mask": np.ones((1, start + len(unread)), np.int64),
            "position_ids": np.arange(start, start + len(unread))[None],
        }
        logits = state.run({name: inputs[name] for name in names})["logits"]
        unread = [int(logits[0, -1].argmax())]
        yield unread[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", help="an ONNX file with past_key_values inputs")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=200, help="the most in one answer")
    options = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(options.tokenizer)
    state = actorflow.Engine().load(options.model).stateful()
    messages: list[dict[str, str]] = []
    cached: list[int] = []
    for line in sys.stdin:
        messages.append({"role": "user", "content": line.strip()})
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        # Only what differs from the cache is read, which is about the new message.
        state.truncate(len(os.path.commonprefix([cached[: state.length], prompt[:-1]])))
        answer, streamer = [], TextStreamer(tokenizer, skip_special_tokens=True)
        for token in continuation(state, prompt[state.length :]):
            answer.append(token)
            streamer.put(np.array([token]))
            if token == tokenizer.eos_token_id or len(answer) >= options.tokens:
                break
        streamer.end()
        cached = prompt + answer
        messages.append({"role": "assistant", "content": tokenizer.decode(answer, skip_special_tokens=True)})


if __name__ == "__main__":
    main()
