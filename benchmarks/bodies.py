"""Builds results of a wanted size from rows."""

import json
from collections.abc import Iterator
from itertools import count, cycle, islice

from common import Row, by_kind

SMALL = 2048
# JSON is never cut, so a result ends when this many rows have not fitted.
TRIES = 50


def is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict | list)
    except ValueError:
        return False


def results(rows: list[Row], size: int) -> Iterator[str]:
    """No two are the same. Rows of JSON join as a list, which may be a little shorter."""
    texts = cycle(row["text"].encode(errors="replace") for row in rows)
    are_json = all(is_json(row["text"]) for row in rows)
    for number in count():
        body = bytearray((b'["No. %d"' if are_json else b"No. %d") % number)
        misses = 0
        while len(body) < size and misses < TRIES:
            text = next(texts)
            if are_json and len(body) + len(text) + 2 > size:
                misses += 1
            else:
                body += (b"," if are_json else b"\n") + text
        yield (body + b"]" if are_json else body[:size]).decode(errors="ignore")


def small_results(rows: list[Row], number: int) -> list[str]:
    """Of each kind in turn."""
    kinds = [results(own, SMALL) for own in by_kind(rows).values()]
    return [next(kind) for kind in islice(cycle(kinds), number)]
