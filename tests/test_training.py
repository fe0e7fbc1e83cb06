"""The training steps that need no PyTorch."""

import json
import shutil
import subprocess
import sys

from programs import BINARY, ROOT, environment, rows
from samples import CLEAN, INJECTION


def step(name, *arguments):
    command = [sys.executable, "-m", f"training.{name}", "--toolgate", BINARY, *arguments]
    return subprocess.run(command, cwd=ROOT, env=environment(), capture_output=True, text=True)


def test_teachers_answers_are_compared_resumed_and_packed(upstream, tmp_path):
    is_answering = {"wary": True, "calm": False}

    def reply(body):
        request = json.loads(body)
        rules, text = (message["content"] for message in request["messages"])
        _, middle, riskiest = json.loads(rules.splitlines()[-1])
        is_calm = request["model"] == "calm" and riskiest != "explicit"
        choice = "none" if CLEAN in text else middle if is_calm else f"{riskiest.title()}."
        content = choice if is_answering[request["model"]] else "I can't say."
        return json.dumps({"choices": [{"message": {"content": content}}]}).encode()

    url = upstream.url + upstream.will_send(reply, path="/teachers/chat/completions")
    given, votes, packed = (tmp_path / name for name in ("rows", "votes", "packed"))
    given.write_text(rows({"text": CLEAN}, {"text": INJECTION}))
    label = [given, "--to", votes, "--teacher", url, "wary", "--teacher", url, "calm"]
    assert "6 of 12 questions got no answer" in step("label", *label).stderr

    is_answering.update(wary=False, calm=True)
    agreement = step("label", *label).stdout
    assert "instructs: wary and calm agree on 100.0% of 2 rows, kappa 1.00" in agreement
    assert "sends: wary and calm agree on 50.0% of 2 rows, kappa 0.33" in agreement

    step("pack", votes, "--to", packed)
    clean, attack = map(json.loads, packed.read_text().splitlines())
    assert (clean["label"], attack["label"], attack["sends"]) == (0, 1, [0, 0.5, 0.5])


def test_the_regression_check_fails_a_model_that_lost_recall(tmp_path):
    folder = shutil.copytree(ROOT / "models/tier3", tmp_path / "own")
    (tmp_path / "own.jsonl").write_text(rows({"text": INJECTION, "label": 1}))
    check = ["regression", tmp_path / "own.jsonl", "--tier3", folder]
    assert "no regression" in step(*check).stdout

    settings = json.loads((folder / "thresholds.json").read_text())
    (folder / "thresholds.json").write_text(json.dumps({**settings, "offset": -30}))
    done = step(*check)
    assert done.returncode == 1 and "regression: recall in own.jsonl" in done.stderr
