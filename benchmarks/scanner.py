"""A running `toolgate scan --jsonl`, or its like, so that rows are timed apart from start-up."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from threading import Thread

from common import Row, json_lines


@dataclass(frozen=True)
class Scanner:
    process: subprocess.Popen[bytes]

    def send(self, lines: bytes) -> None:
        assert self.process.stdin
        self.process.stdin.write(lines)
        self.process.stdin.flush()

    def flags(self, rows: list[Row]) -> list[bool]:
        assert self.process.stdout
        # Either pipe may fill up.
        Thread(target=self.send, args=[json_lines(rows)], daemon=True).start()
        answers = [json.loads(line) for line in islice(self.process.stdout, len(rows))]
        if len(answers) < len(rows) or any("error" in it for it in answers):
            raise SystemExit(f"a row got no verdict from {self.process.args!r}")
        return [it["verdict"] == "flag" for it in answers]


@contextmanager
def scanner(command: list[str]) -> Iterator[Scanner]:
    """Gives it once it has answered."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            started = Scanner(process)
            started.flags([{"text": "The meeting has moved to Tuesday."}])
            yield started
        finally:
            process.terminate()
