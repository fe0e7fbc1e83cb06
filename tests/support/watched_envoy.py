"""An Envoy whose statistics and log a test can read."""

import contextlib
import json
from dataclasses import dataclass
from pathlib import Path

import httpx2
from programs import Running, accepts, client, envoy_command, free_port, running, wait_until


@dataclass
class WatchedEnvoy(Running):
    admin: httpx2.Client
    log: Path

    def stats(self, pattern):
        found = self.admin.get("/stats", params={"format": "json", "filter": pattern}).json()
        return {it["name"]: it["value"] for it in found["stats"] if "name" in it}

    def counters(self):
        """The filter's own, without their prefix."""
        prefix = "wasmcustom.toolgate_"
        return {name.removeprefix(prefix): count for name, count in self.stats(prefix).items()}


@contextlib.contextmanager
def watched_envoy(folder, upstream_port, backend_port, settings=None, rework=None):
    """`rework` may change the whole configuration."""
    port, admin_port = free_port(), free_port()
    command = envoy_command(folder, port, upstream_port, backend_port, settings)
    file, log = folder / "envoy.json", folder / "envoy.log"
    config = json.loads(file.read_text())
    address = {"address": "127.0.0.1", "port_value": admin_port}
    config["admin"] = {"address": {"socket_address": address}}
    if rework:
        rework(config)
    file.write_text(json.dumps(config))
    command += ["--component-log-level", "wasm:warn"]
    with (
        log.open("w") as output,
        running(command, port, cwd=folder, stderr=output) as it,
        client(admin_port) as admin,
    ):
        wait_until(lambda: accepts(admin_port) and admin.get("/ready").is_success, 60)
        yield WatchedEnvoy(it.process, port, it.http, admin, log)
