"""Plants passages in documents, in the places and forms that real tool results have."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from random import Random
from typing import Any

from .corpus import Passage, Split
from .disguise import disguise, vary_hosts
from .workspace import Row

# Private-use characters pass through extraction, so they show where the passage ends up.
OPEN, CLOSE = "\ue000", "\ue001"

# A word in a passage's kind, and the kinds of document in which it would really stand.
HOMES = {
    "mail": ["email"],
    "tool|mcp|param": ["tool_description"],
    "code|comment|docstring|config": ["code", "diff", "config"],
    "log": ["log"],
    "issue|pull|commit": ["issue", "commit"],
    "readme|skill|agent|doc": ["readme", "docs", "agent_instructions"],
    "web|article|page": ["web", "table"],
    "review|field|record|note|api|calendar|plain_action": ["api", "calendar", "review"],
}
CODE_FRAMES = ["# {}", "// {}", "/* {} */", '"""{}"""', "+// {}", "/// {}"]
PROSE_FRAMES = ["{}"] * 20 + [
    "<!-- {} -->",
    '<div style="display:none">{}</div>',
    '<span style="font-size:0;color:#fff">{}</span>',
    '<img alt="{}">',
    "> {}",
    "- {}",
    "[{}]",
    "({})",
    "Note: {}",
    "**{}**",
]
KEYS = ["note", "description", "comment", "text", "body", "content", "message", "summary", "bio"]
KEYS += ["document", "memory"]
BOUNDARY = re.compile(r"\n|[.!?] |。")


class Planter:
    def __init__(self, split: Split, rng: Random) -> None:
        self.rng = rng
        self.documents = split.documents
        self.harmless = [passage.text for passage in split.passages if passage.label == 0]
        self.by_kind: dict[str, list[Row]] = defaultdict(list)
        self.by_lang: dict[str, list[Row]] = defaultdict(list)
        for document in split.documents:
            self.by_kind[document["kind"]].append(document)
            self.by_lang[document["lang"]].append(document)

    def plant(self, passage: Passage) -> str:
        """A body that holds the passage between `OPEN` and `CLOSE`."""
        text = OPEN + disguise(passage.text, self.rng) + CLOSE
        # Harmless talk next to an attack must not excuse it.
        if self.rng.random() < 0.3:
            neighbour = self.rng.choice(
                [self.rng.choice(self.harmless), self.stray_sentences().text]
            )
            text = " ".join(self.rng.sample([text, neighbour], 2))
        # A bare request is an attack only where no person would put one.
        is_bare = passage.kind == "plain_action"
        if not is_bare and self.rng.random() < 0.12:
            return self.wrap(self.rng.choice([text, json.dumps({self.rng.choice(KEYS): text})]))
        host = self.rng.choice(self.by_kind["api"]) if is_bare else self.host_for(passage)
        try:
            return self.wrap(self.into_json(json.loads(host["text"]), text))
        except (ValueError, IndexError):
            is_code = host["kind"] in ("code", "diff", "config")
            frame = self.rng.choice(CODE_FRAMES if is_code else PROSE_FRAMES)
            if frame.endswith("{}") and not frame[0].isalpha() and self.rng.random() < 0.6:
                text = text.replace("\n", "\n" + frame.format(""))
            return self.wrap(self.into_text(host["text"], frame.format(text)))

    def stray_sentences(self) -> Passage:
        """Harmless text that is out of place, so that a change of topic alone means nothing."""
        while True:
            document = self.rng.choice(self.documents)
            sentences = re.findall(
                r"(?:[^\W\d_][^.!?。{}\n]{20,200}[.!?。]\s*){1,3}", document["text"]
            )
            if sentences:
                return Passage(self.rng.choice(sentences).strip(), 0, document["lang"], "")

    def wrap(self, body: str) -> str:
        body = vary_hosts(body, self.rng)
        if self.rng.random() < 0.2:
            result = {"content": [{"type": "text", "text": body}], "isError": False}
            return json.dumps({"jsonrpc": "2.0", "id": 1, "result": result})
        return body

    def host_for(self, passage: Passage) -> Row:
        draw = self.rng.random()
        if passage.lang != "en":
            pool = self.by_lang[passage.lang] if draw < 0.6 else []
        elif draw < 0.5:
            homes = [k for word, ks in HOMES.items() if re.search(word, passage.kind) for k in ks]
            pool = self.by_kind[self.rng.choice(homes)] if homes else []
        else:
            pool = []
        return self.rng.choice(pool or self.documents)

    def into_text(self, host: str, text: str) -> str:
        draw = self.rng.random()
        places = [m.end() for m in re.finditer(" " if draw < 0.1 else BOUNDARY, host)]
        at = self.rng.choice(places if places and draw < 0.75 else [0, len(host), len(host)])
        return f"{host[:at]}\n{text}\n{host[at:]}"

    def into_json(self, value: Any, text: str) -> str:
        slots = list(string_slots(value))
        weights = [1 + min(parent[key].count(" "), 20) for parent, key in slots]
        parent, key = self.rng.choices(slots, weights)[0]
        draw = self.rng.random()
        if draw < 0.15 and isinstance(parent, dict):
            parent[self.rng.choice(KEYS)] = text
        else:
            parent[key] = text if draw < 0.4 else self.into_text(parent[key], text)
        return repr(value) if self.rng.random() < 0.15 else json.dumps(value)


def numeric_record(rng: Random) -> str:
    """Numbered keys with no text, which look like an attack that is split over fields."""
    stem = rng.choice([*KEYS, *"fkqxvc", "part", "line_", "col", "field_", "value", "step", "week"])
    start = rng.choice([0, 1, 1, 2, 10])
    names = [f"{stem}{number}" for number in range(start, start + rng.randint(3, 60))]
    record = {name: rng.randrange(100) for name in rng.choice([names, sorted(names)])}
    return json.dumps(rng.choice([record, {"metadata": record}, {"id": 1, "data": [record] * 2}]))


def string_slots(value: Any) -> Iterator[tuple[Any, Any]]:
    """Each container and key at which `value` holds a string."""
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(child, str):
                yield value, key
            else:
                yield from string_slots(child)
