"""schemathesis against the backend's OpenAPI description."""

import subprocess
import sys
from pathlib import Path

from programs import environment, serve

# Every other check is on.
CONFIG = """
[checks]
# A schema can't say which questions tier 3 knows, or that the vote is turned off.
positive_data_acceptance.enabled = false

[[operations]]
include-path = "/v1/chat/completions"
# It answers a bad request with the decision to block.
checks.negative_data_rejection.enabled = false
"""


def test_the_backend_does_what_its_description_says(tmp_path):
    token = "t" * 16
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    with serve("--max-tier", 2, env={"TOOLGATE_TOKEN": token}) as backend:
        command = [Path(sys.executable).with_name("schemathesis"), "--no-color", "run"]
        command += [f"{backend.url}/openapi.json", "--header", f"authorization: Bearer {token}"]
        command += ["--phases", "coverage,fuzzing", "--max-examples", "5", "--seed", "1"]
        command += ["--no-shrink", "--suppress-health-check", "too_slow"]
        env = environment({"NO_PROXY": "*"})
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
