"""Names what became of a case. A name in capitals is a fault in Toolgate."""

import json
import re

from samples import INJECTION, SECRET

from soak.cases import CODINGS

WORDS = INJECTION.split()
TRACES = [SECRET.encode(), *(" ".join(WORDS[n : n + 3]).encode() for n in range(len(WORDS) - 2))]
REFUSAL = re.compile(rb"Toolgate withheld this result because (.*?)\. Reference: [0-9a-f]{16}")
FAILURES = {
    b"the Toolgate backend is unreachable": "unreachable",
    b"the Toolgate backend did not answer in time": "slow",
    b"the Toolgate backend's queue is full": "full",
    b"the Toolgate backend's reply was not a verdict": "broken",
}


def is_injected(data):
    return any(trace in data for trace in TRACES)


def outcome(case, seen):
    coding = seen.headers.get(b"content-encoding", b"").decode()
    body = bytes(seen.body)
    body = CODINGS[coding][1](body) if coding and body else body
    if case.action != "observe" and (is_injected(body) or is_injected(case.forwarded)):
        return "INJECTION DELIVERED"
    if seen.ending == "stuck":
        return "STUCK"
    if seen.ending == "broken" and not case.upstream_leaves:
        return "BROKEN FOR NO REASON"
    if seen.status in (502, 503) and body.startswith(b"upstream connect error"):
        return "upstream left" if case.upstream_leaves else "UPSTREAM ERROR FOR NO REASON"

    names = changes(case, seen, body)
    if case.action == "observe" and names:
        return "CHANGED UNDER OBSERVE"
    if faults := [name for name in names if name.isupper()]:
        return faults[0]
    if seen.ending != "whole":
        return "client left" if seen.ending == "left" else "upstream left"
    if names:
        return names[0]
    if case.upstream_leaves:
        return "CUT OFF UNSEEN"
    return "identical" if seen.status == 200 else "STATUS CHANGED"


def changes(case, seen, body):
    """A name for each piece that differs from what was sent."""
    is_whole, sent = seen.ending == "whole", case.pieces
    if case.form == "llm":
        if is_whole and REFUSAL.search(body):
            return ["REFUSED YET FORWARDED" if case.forwarded else change(b"", body)]
        if is_whole and body == sent[0]:
            return request_changes(case)
    if case.is_stream and seen.headers.get(b"content-type") == b"text/event-stream":
        *events, tail = body.split(b"\n\n")
        if len(events) > len(sent) or (is_whole and (tail or len(events) < len(sent))):
            return ["EVENTS LOST OR ADDED"]
        pairs = zip(sent, (event + b"\n\n" for event in events), strict=False)
    elif is_whole:
        pairs = [(b"".join(sent), body)]
    else:
        is_start = b"".join(sent).startswith(body) or b"Toolgate" in body or case.is_injected
        return [] if is_start else ["ALTERED"]
    return [change(before, after) for before, after in pairs if before != after]


def request_changes(case):
    if case.forwarded == case.request:
        return []
    before, after = (
        [json.dumps(message).encode() for message in json.loads(it)["messages"]]
        for it in (case.request, case.forwarded)
    )
    if before == after or len(before) != len(after):
        return ["ALTERED"]
    return [change(old, new) for old, new in zip(before, after, strict=True) if old != new]


def change(before, after):
    if refusal := REFUSAL.search(after):
        if failure := FAILURES.get(refusal[1].removeprefix(b"it could not be checked: ")):
            return f"refused, backend {failure}"
        if not refusal[1].startswith(b"it looks like a prompt injection"):
            return "REFUSED FOR ANOTHER REASON"
        return "blocked" if is_injected(before) else "FALSE ALARM"
    if b"[removed by Toolgate, " not in after:
        return "ALTERED"
    try:
        json.loads(after.removeprefix(b"data: "))
    except ValueError:
        return "REDACTED INTO BAD JSON"
    return "redacted" if is_injected(before) else "FALSE ALARM"
