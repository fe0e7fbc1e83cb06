"""The archive that `release` builds."""

import os
import subprocess

import pytest
from programs import ROOT, environment, toolgate
from samples import CLEAN, INJECTION


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="a release is made from a git checkout")
def test_the_archive_is_whole_and_works_outside_the_checkout(tmp_path):
    def run(*command, env=None):
        return subprocess.run(
            command, cwd=tmp_path, env=environment(env), capture_output=True, text=True
        )

    # tests/run has built it already.
    cargo = tmp_path / "bin/cargo"
    cargo.parent.mkdir()
    cargo.write_text('#!/bin/sh\necho "$@" > "$0.asked"\n')
    cargo.chmod(0o755)
    done = run(ROOT / "release", ".", env={"PATH": f"{cargo.parent}:{os.environ['PATH']}"})
    assert done.returncode == 0, done.stderr
    assert cargo.with_suffix(".asked").read_text() == "build --release --locked\n"

    [archive] = tmp_path.glob(f"toolgate-{toolgate('--version').stdout.split()[1]}-*-*.tar.gz")
    assert run("sha256sum", "--check", "SHA256SUMS").stdout == f"{archive.name}: OK\n"
    assert run("tar", "-xzf", archive).returncode == 0
    folder = tmp_path / archive.name.removesuffix(".tar.gz")
    for name in ["LICENSE", "README.md", "docs/envoy.md", "envoy/envoy.yaml", "models/README.md"]:
        assert (folder / name).read_text() == (ROOT / name).read_text()
    assert (folder / "toolgate.wasm").read_bytes().startswith(b"\0asm")

    for text, status in [(CLEAN, 0), (INJECTION, 1)]:
        (tmp_path / "result.txt").write_text(text)
        assert (
            run(folder / "toolgate", "scan", "--max-tier", "2", "result.txt").returncode == status
        )
