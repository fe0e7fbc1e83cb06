"""The manual's policies, commands, links and names, against the real thing."""

import functools
import json
import re
import shlex

import pytest
import yaml
from operating import watched_upstream
from programs import ROOT, toolgate
from samples import CLEAN

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
SCHEMA = json.loads((ROOT / "envoy/policy.schema.json").read_text())
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)
COMMAND = re.compile(
    r"(?:^(?:\w+=\S+ )*|\$\(|\| |&& )(?:(?:target/release/)?toolgate|cargo run --release --)"
    r" ([a-z][^#|&)>\n]*)",
    re.M,
)
# These need no file, server or download.
QUICK = {"certificate", "filter", "memory key", "questions"}
# Keys that mark a block as Kubernetes' or Prometheus's.
FOREIGN = {"apiVersion", "image", "seriesQuery"}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda it: it.name)


def blocks(page, language):
    return [text for kind, text in BLOCK.findall(page.read_text()) if kind == language]


def prose(page):
    return BLOCK.sub("", page.read_text())


def quoted(text):
    return re.findall(r"`([^`\n]+)`", text)


def first_column(name, heading, section=None):
    """The names in the page's tables whose first heading is this."""
    text = prose(ROOT / "docs" / name)
    if section:
        text = text.split(f"## {section}\n")[1].split("\n## ")[0]
    tables = re.findall(rf"^\| {re.escape(heading)} \|.*\n((?:\|.*\n)+)", text, re.M)
    assert tables, f"{name} has no table of {heading}"
    return {it for row in "".join(tables).splitlines() for it in quoted(row.split("|")[1])}


@functools.cache
def usage(*command):
    done = toolgate(*command, "--help")
    assert done.returncode == 0, done.stderr
    return done.stdout


def subcommands(*command):
    listed = usage(*command).partition("\nCommands:\n")[2].split("\n\n")[0]
    return set(re.findall(r"^  (\w+)", listed, re.M)) - {"help"}


def options(*command):
    own = set(re.findall(r"^ +(?:-\w, )?(--[\w-]+)", usage(*command), re.M))
    return own.union(*(options(*command, it) for it in subcommands(*command)))


@functools.cache
def source():
    folders = ["core/src", "filter/src", "backend/src"]
    return "".join(it.read_text() for name in folders for it in (ROOT / name).rglob("*.rs"))


@each_page
def test_policies_pass_check(page, tmp_path):
    for text in blocks(page, "yaml"):
        value = next(yaml.safe_load_all(text))
        if not FOREIGN & set(value[0] if isinstance(value, list) else value):
            (tmp_path / "policy.yaml").write_text(text)
            done = toolgate("check", tmp_path / "policy.yaml")
            assert done.returncode == 0, done.stderr


@each_page
def test_commands_are_accepted(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texts = [it.replace("\\\n", "") for it in blocks(page, "sh")] + quoted(prose(page))
    for line in COMMAND.findall("\n".join(texts)):
        words, command = shlex.split(line), []
        while words and (known := subcommands(*command)) and not words[0].startswith("-"):
            assert words[0] in known, line
            command.append(words.pop(0))
        given = {it.split("=")[0] for it in words if it.startswith("--")}
        assert given <= options(*command), line
        if " ".join(command) in QUICK:
            done = toolgate(*command, *words)
            assert done.returncode == 0, f"{line}: {done.stderr}"
        elif given and not re.search(r"\b[A-Z]+\b", line):
            # Values are parsed before help is shown, so this checks them too.
            done = toolgate(*command, *words, "--help")
            assert done.returncode == 0, f"{line}: {done.stderr}"


def test_the_table_of_commands_is_complete():
    assert first_column("commands.md", "command") == subcommands()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings}


@each_page
def test_links_resolve(page):
    def resolves(link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page))
    assert [it for it in links if not resolves(it)] == []


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\]\(docs/([\w-]+\.md)", prose(ROOT / "README.md")))
    assert linked == {it.name for it in ROOT.glob("docs/*.md")}


@each_page
def test_variables_exist(page):
    named = set(re.findall(r"\bTOOLGATE_[A-Z0-9_]+", page.read_text()))
    deployed = "".join(it.read_text() for it in (ROOT / "envoy").rglob("*.yaml"))
    scripts = "".join((ROOT / it).read_text() for it in ["tests/run", "release"])
    assert [it for it in named if it not in source() + deployed + scripts] == []


def fields(*definitions):
    return {it for name in definitions for it in SCHEMA["$defs"][name]["properties"]}


def test_the_fields_are_the_schemas():
    policy = set(SCHEMA["properties"]) | fields("Rule", "Exception")
    # These two have a section in place of a row.
    assert first_column("policy.md", "field") | {"rules", "exceptions"} == policy
    assert first_column("memory.md", "field", "Settings") == fields("MemorySettings")
    assert first_column("vote.md", "field", "Settings") == fields("VoteSettings")


def test_codes_exist():
    codes = first_column("refusals.md", "code") | first_column("memory.md", "code")
    assert [it for it in codes if f'"{it}"' not in source()] == []
    failures = re.findall(r'=> "(\w+)"', (ROOT / "core/src/failure.rs").read_text())
    assert set(failures) <= codes


def test_counters_exist(upstream, tmp_path):
    with watched_upstream(tmp_path, upstream.url, "--max-tier", 2) as gate:
        gate.http.get(upstream.will_send(CLEAN))
        served = " ".join(gate.counters())
    named = first_column("refusals.md", "code")
    for whose in ["filter", "backend"]:
        named |= first_column("monitoring.md", f"the {whose}'s `toolgate_`")
    [memory] = re.findall(r"`toolgate_memory_`(.*)", prose(ROOT / "docs/memory.md"))
    named |= {f"memory_{it}" for it in quoted(memory)}

    def is_served(name):
        pattern = re.sub("CODE|KIND|…", "[a-z_]+", name.partition("{")[0])
        return re.search(rf"\btoolgate_{pattern}(_count)?\b", served)

    assert [it for it in named if not is_served(it)] == []
