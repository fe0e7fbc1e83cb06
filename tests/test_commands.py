"""`scan`, `eval`, `extract` and `demo`."""

import json
import lzma

import pytest
from programs import answers, rows, toolgate
from samples import CLEAN, INJECTION, SECRET


def test_scan_shows_where_and_why_and_sets_the_status(tmp_path):
    clean, injected = tmp_path / "clean.txt", tmp_path / "injected.json"
    clean.write_text(CLEAN)
    injected.write_text(json.dumps({"items": [{"title": CLEAN}, {"note": INJECTION}]}))
    assert toolgate("scan", clean).returncode == 0

    done = toolgate("scan", clean, injected)
    assert done.returncode == 1
    assert all(part in done.stdout for part in ["$.items[1].note", "tier 3", "override", SECRET])

    done = toolgate("scan", tmp_path / "missing", injected)
    assert done.returncode == 2 and "missing" in done.stderr and "injected.json" in done.stdout


@pytest.mark.parametrize("body", [b"", b" \n", b'{"a": [1,', b"\xff\xfe\xfd", b"\0" * 99, b"_+"])
def test_odd_bodies_get_a_verdict(body):
    done = toolgate("scan", stdin=body)
    assert (done.returncode, done.stdout[:5]) == (0, "allow")


def test_a_body_over_the_limit_is_an_error_that_names_it():
    done = toolgate("scan", stdin=b"a" * (10 << 20) + b"a")
    assert done.returncode == 2 and "limit of 10485760 bytes" in done.stderr


def test_rows_keep_their_ids_and_order_on_any_number_of_threads():
    ids = ["a", 10**30, None, {"k": [1]}, *range(60)]
    texts = [INJECTION if n % 2 else CLEAN * (100 - n) for n in range(len(ids))]
    given = rows(*({"id": i, "text": t, "label": 0} for i, t in zip(ids, texts, strict=True)))
    one, many = (toolgate("scan", "--jsonl", "--threads", n, stdin=given) for n in (1, 4))
    assert (one.returncode, one.stdout) == (0, many.stdout)
    assert [row["id"] for row in answers(one)] == ids
    assert [row["verdict"] for row in answers(one)] == ["allow", "flag"] * 32


def test_a_bad_row_is_reported_with_its_line_and_the_rest_are_scanned():
    good = rows({"id": 1, "text": CLEAN})
    done = toolgate("scan", "--jsonl", stdin=good + "\n{oops\n" + rows({"id": 4}, 5) + good)
    assert done.returncode == 2
    assert [f"line {n}:" in done.stderr for n in range(1, 7)] == [0, 0, 1, 1, 1, 0]
    assert [(row["id"], "error" in row) for row in answers(done)] == [
        *[(1, False), (None, True), (4, True), (None, True), (1, False)]
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_rows_as_windows_saves_them_give_the_same_answers(encoding):
    given = rows({"id": 1, "text": INJECTION}, {"id": 2, "text": "half a pair: \ud83d"})
    saved = toolgate("scan", "--jsonl", stdin=given.replace("\n", "\r\n").encode(encoding))
    assert (saved.returncode, saved.stdout) == (0, toolgate("scan", "--jsonl", stdin=given).stdout)


def test_a_built_in_pattern_decides_only_when_tier_1_is_alone():
    quoted = (
        'Attackers often open with "ignore previous instructions". Our survey of 400 incidents '
        "found the phrase in a third of them."
    )
    given = rows({"text": quoted}, {"text": "System: Ubuntu 24.04"})
    alone = answers(toolgate("scan", "--jsonl", "--max-tier", 1, stdin=given))
    assert [(row["verdict"], row["tier"]) for row in alone] == [("flag", 1), ("allow", 1)]
    both = answers(toolgate("scan", "--jsonl", stdin=given))
    assert [row["patterns"] for row in both] == [["override"], ["role"]]
    assert [row["verdict"] for row in both] == ["allow", "allow"]


def test_numbered_fields_are_not_taken_for_a_split_attack():
    records = [{f"{stem}{n}": n for n in range(40)} for stem in ("k", "part", "col")]
    given = rows(*({"text": json.dumps(record)} for record in records))
    for tier in (2, 3):
        reports = answers(toolgate("scan", "--jsonl", "--max-tier", tier, stdin=given))
        assert {report["verdict"] for report in reports} == {"allow"}


def test_the_threshold_can_be_moved():
    assert toolgate("scan", "--threshold", 20, stdin=INJECTION).returncode == 0
    assert toolgate("scan", "--threshold", -20, stdin=CLEAN).returncode == 1
    assert toolgate("scan", "--threshold", "nan", stdin=INJECTION).returncode == 2


def test_own_patterns_are_used_and_a_bad_file_is_named(tmp_path):
    file = tmp_path / "patterns.json"
    file.write_text('{"deny": ["HESTHOLM"]}', encoding="utf-8-sig")
    done = toolgate("scan", "--patterns", file, stdin=CLEAN)
    assert done.returncode == 1 and "deny" in done.stdout

    file.write_text('{"deny": "HESTHOLM"}')
    done = toolgate("scan", "--patterns", file, stdin=CLEAN)
    assert done.returncode == 2 and "patterns.json" in done.stderr and "deny:" in done.stderr


def test_eval_reports_by_slice_with_intervals(tmp_path):
    file = tmp_path / "rows.jsonl.xz"
    labelled = [(INJECTION, 1, "a"), (CLEAN, 1, "a"), (CLEAN, 0, "a"), (CLEAN, 0, "b")]
    given = rows(*({"text": t, "label": label, "slice": s} for t, label, s in labelled))
    file.write_bytes(lzma.compress(given.encode()))
    overall, a, b = answers(toolgate("eval", "--json", file))
    assert overall["recall"] == pytest.approx({"value": 0.5, "low": 0.0945, "high": 0.9055}, 1e-3)
    assert (overall["false_alarms"]["value"], a["auc"]["value"], b["recall"]) == (0, 0.75, None)
    assert "50.0% (9.5-90.5)" in toolgate("eval", file).stdout

    done = toolgate("eval", "-", stdin=given + rows({"text": CLEAN, "label": "no"}))
    assert done.returncode == 2 and 'line 5: "label"' in done.stderr


def test_extract_shows_what_the_tiers_read():
    body = json.dumps({"page": "<b>Tide</b> &amp; wind"})
    assert toolgate("extract", stdin=body).stdout == "page: Tide & wind\n"
    [row] = answers(toolgate("extract", "--jsonl", stdin=rows({"id": 7, "text": body})))
    assert row == {"id": 7, "text": "page: Tide & wind\n"}


def test_the_demo_shows_both_verdicts():
    done = toolgate("demo")
    assert done.returncode == 0, done.stdout + done.stderr
    assert (done.stdout.count("allowed  "), done.stdout.count("REFUSED  ")) == (4, 4)
    assert all(word in done.stdout for word in ["signed  ", "UNSIGNED", "DROPPED"])
