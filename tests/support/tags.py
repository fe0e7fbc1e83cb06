"""The tag format, written from docs/memory-tag.md alone."""

import base64
import hmac
import struct


def encode(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def frame(text):
    return struct.pack(">Q", len(text.encode())) + text.encode()


def spell(value, low_bytes):
    if value is None or isinstance(value, bool):
        return {None: b"n", True: b"t", False: b"f"}[value]
    if isinstance(value, str):
        return b"s" + frame(value)
    if isinstance(value, list):
        items = b"".join(spell(item, low_bytes) for item in value)
        return b"a" + struct.pack(">Q", len(value)) + items
    if isinstance(value, dict):
        names = sorted(value, key=str.encode)
        members = b"".join(frame(name) + spell(value[name], low_bytes) for name in names)
        return b"o" + struct.pack(">Q", len(value)) + members
    if float(value) != value:
        low_bytes.append(0)
        return b"i" + value.to_bytes(16, "big", signed=True)
    bits = struct.pack(">d", value + 0.0)
    low_bytes.append(bits[-1])
    return b"d" + bits


def tag(
    key,
    collection,
    id,
    fields,
    writers=("anonymous",),
    tenant="",
    store="default",
    written=1,
    expires=0,
):
    key_id, secret = key.split(":")
    scope = frame("toolgate memory key 1") + frame(tenant) + frame(store)
    working_key = hmac.digest(bytes.fromhex(secret), scope, "sha256")
    low_bytes = bytearray()
    spelt = spell(fields, low_bytes)
    names, low = "~".join(encode(it.encode()) for it in writers), encode(low_bytes.rstrip(b"\0"))
    head = f"tg1.{key_id}.{names}.{written}.{expires}.{low}"
    message = frame(head) + frame(collection) + frame(id) + spelt
    return f"{head}.{encode(hmac.digest(working_key, message, 'sha256'))}"
