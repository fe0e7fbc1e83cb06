"""The real programs: a backend that can be restarted, and an Envoy that can be reconfigured."""

import copy
import json
import signal
import subprocess

import httpx2
from programs import BINARY, client, environment, free_port, wait_until

TYPES = "type.googleapis.com/envoy"
RULES = [
    {"path": "/redact", "action": "redact"},
    {"path": "/observe", "action": "observe"},
    *({"path": f"/{action}/llm", "protocol": "llm"} for action in ("block", "redact", "observe")),
]


class Backend:
    def __init__(self, folder, proxy):
        self.log, self.proxy, self.process = folder / "backend.log", proxy, None

    def start(self):
        port = free_port()
        command = [BINARY, "serve", "--listen", f"127.0.0.1:{port}"]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(command, env=environment(), stderr=log)

        def is_ready():
            assert self.process.poll() is None, "the backend stopped at start-up"
            try:
                status = http.get("/readyz").status_code
            except httpx2.TransportError:
                return False
            # Callouts reach it while it still loads.
            self.proxy.backend_port = port
            return status == 200

        with client(port) as http:
            wait_until(is_ready)

    def stop(self, how):
        assert self.process.poll() is None, "the backend crashed"
        self.process.send_signal(how)
        status = self.process.wait(60)
        self.proxy.backend_port = None
        assert status == (0 if how == signal.SIGTERM else -how)

    def close(self):
        if self.process:
            self.process.kill()
            self.process.wait()


class Listeners:
    """A held and a portable one, whose filters follow files as those of `toolgate up` do."""

    def __init__(self, folder):
        self.folder, self.ports, self.changes, self.vms = folder, {}, 0, 1

    def rework(self, config):
        [example] = config["static_resources"]["listeners"]
        listeners = {"portable": example, "held": copy.deepcopy(example)}
        listeners["held"]["address"]["socket_address"]["port_value"] = free_port()
        for name, listener in listeners.items():
            self.ports[name] = listener["address"]["socket_address"]["port_value"]
            manager = listener["filter_chains"][0]["filters"][0]["typed_config"]
            self.wasm = manager["http_filters"][0]["typed_config"]
            source = {"path_config_source": {"path": str(self.folder / f"{name}.json")}}
            discovery = {"config_source": source, "type_urls": [self.wasm["@type"]]}
            manager["http_filters"][0] = {"name": name, "config_discovery": discovery}
        config["static_resources"]["listeners"] = list(listeners.values())
        config["node"] = {"id": "soak", "cluster": "soak"}
        self.write()

    def change(self, in_new_vm):
        self.changes += 1
        self.vms += in_new_vm
        self.write()

    def write(self):
        for name in self.ports:
            wasm = copy.deepcopy(self.wasm)
            plugin = wasm["config"]
            text = plugin["configuration"]
            # One rule that matches nothing makes each configuration a new one.
            rules = [*RULES, {"path": f"/unused/{self.changes}", "action": "observe"}]
            settings = json.loads(text["value"]) | {"hold_headers": name == "held", "rules": rules}
            plugin["configuration"] = text | {"value": json.dumps(settings)}
            plugin["vm_config"]["configuration"] = text | {"value": str(self.vms)}
            plugin["allow_on_headers_stop_iteration"] = name == "held"
            kind = f"{TYPES}.config.core.v3.TypedExtensionConfig"
            draft = self.folder / "draft"
            resource = {"@type": kind, "name": name, "typed_config": wasm}
            draft.write_text(json.dumps({"resources": [resource]}))
            draft.replace(self.folder / f"{name}.json")
