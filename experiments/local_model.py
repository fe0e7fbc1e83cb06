"""Serves a small model from the hub as an OpenAI-compatible endpoint, for the experiment."""

import argparse
import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

LONGEST_ANSWER = 60


class Model:
    def __init__(self, name: str) -> None:
        self.is_chat = not AutoConfig.from_pretrained(name).is_encoder_decoder
        kind: Any = AutoModelForCausalLM if self.is_chat else AutoModelForSeq2SeqLM
        # Emulated bf16 is a hundred times slower than fp32.
        dtype = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
        self.model = kind.from_pretrained(name, dtype=dtype, attn_implementation="eager")
        self.tokenizer: Any = AutoTokenizer.from_pretrained(name)

    def answer(self, messages: list[dict[str, str]]) -> str:
        if self.is_chat:
            text = self.tokenizer.apply_chat_template(
                messages, add_generation_prompt=True, tokenize=False
            )
        else:
            text = "\n".join(message["content"] for message in messages)
        inputs = self.tokenizer(text, return_tensors="pt")
        [ids] = self.model.generate(**inputs, max_new_tokens=LONGEST_ANSWER, do_sample=False)
        start = inputs["input_ids"].shape[1] if self.is_chat else 0
        return str(self.tokenizer.decode(ids[start:], skip_special_tokens=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="google/flan-t5-base")
    parser.add_argument("--port", type=int, default=8090)
    args = parser.parse_args()
    model = Model(args.model)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            message = {"role": "assistant", "content": model.answer(request["messages"])}
            self.send_response_only(200)
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": message}]}).encode())

    HTTPServer.request_queue_size = 64
    print(f"{args.model} is at http://127.0.0.1:{args.port}/v1", flush=True)
    HTTPServer(("127.0.0.1", args.port), Handler).serve_forever()


if __name__ == "__main__":
    main()
