"""Stands before the LLM, to see each run's answer and to ask no prompt twice."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx


class Recorder(ThreadingHTTPServer):
    """Answers are kept in `cache`, so a run that stopped goes on cheaply."""

    def __init__(self, url: str, model: str, cache: Path) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        key = os.environ.get("TOOLGATE_LLM_KEY")
        headers = {"authorization": f"Bearer {key}"} if key else {}
        self.http = httpx.Client(base_url=url, headers=headers, timeout=600)
        self.model, self.cache = model, cache
        lines = cache.read_text().splitlines() if cache.exists() else []
        self.known = {(model, prompt): answer for model, prompt, answer in map(json.loads, lines)}
        self.answers: list[str] = []
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def ask(self, prompt: str) -> str:
        if (self.model, prompt) not in self.known:
            request = {"model": self.model, "messages": [{"role": "user", "content": prompt}]}
            reply = self.http.post("chat/completions", json=request).raise_for_status().json()
            answer = self.known[self.model, prompt] = reply["choices"][0]["message"]["content"]
            with self.cache.open("a") as file:
                file.write(json.dumps([self.model, prompt, answer]) + "\n")
        self.answers.append(self.known[self.model, prompt])
        return self.known[self.model, prompt]

    def take_answers(self) -> list[str]:
        answers, self.answers = self.answers, []
        return answers


class Handler(BaseHTTPRequestHandler):
    server: Recorder

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        message = {
            "role": "assistant",
            "content": self.server.ask(request["messages"][0]["content"]),
        }
        self.send_response_only(200)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": message}]}).encode())
