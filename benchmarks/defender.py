"""Scans rows with StackOne Defender, in the form of `toolgate scan --jsonl`."""

import json
import sys
from typing import Any

import onnxruntime
from stackone_defender import create_prompt_defense


def use_one_thread() -> None:
    """ONNX Runtime's idle threads spin, which would count against Defender."""
    open_session = onnxruntime.InferenceSession

    def open_with_one_thread(path: str, *_: Any, **__: Any) -> Any:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        return open_session(path, options)

    onnxruntime.InferenceSession = open_with_one_thread


def parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def main() -> None:
    use_one_thread()
    defense = create_prompt_defense(require_tier2=True, block_high_risk=True)
    defense.warmup_tier2()
    for line in sys.stdin:
        row = json.loads(line)
        is_allowed = defense.defend_tool_result(parsed(row["text"]), "tool").allowed
        verdict = "allow" if is_allowed else "flag"
        print(json.dumps({"id": row.get("id"), "verdict": verdict}), flush=True)


if __name__ == "__main__":
    main()
