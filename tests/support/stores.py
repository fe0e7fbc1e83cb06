"""Memory stores for the tests, and gates in front of them."""

import contextlib
import json
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import chromadb
from programs import free_port, running, up

KEY, NEW_KEY = f"old:{'01' * 32}", f"new:{'02' * 32}"
KEYS = {"TOOLGATE_MEMORY_KEYS": KEY}


def chroma_server(folder):
    port, program = free_port(), Path(sys.executable).with_name("chroma")
    command = [program, "run", "--path", folder, "--host", "127.0.0.1", "--port", port]
    return running(command, port, stdout=subprocess.DEVNULL)


def collection(server, name=None, **headers):
    """The real client's view of a collection, which is new unless it is named."""
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    settings = chromadb.Settings(anonymized_telemetry=False)
    client = chromadb.HttpClient("127.0.0.1", server.port, headers=headers, settings=settings)
    return client.get_or_create_collection(name or uuid.uuid4().hex, embedding_function=None)


@contextlib.contextmanager
def settings_file(settings):
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump(settings, file)
        file.flush()
        yield file.name


@contextlib.contextmanager
def memory_gate(url, protocol="chroma", *options, keys=KEY, **settings):
    """Tier 3 is left out, since it is slow to load and changes nothing here."""
    with settings_file(settings) as file:
        options = ["--protocol", protocol, "--memory", file, "--max-tier", 2, *options]
        with up(url, *options, env={"TOOLGATE_MEMORY_KEYS": keys}) as gate:
            yield gate
