"""Builds harmless rows for speed benchmarks. Needs `apt-get` and `dpkg-deb`, on Debian 12.

A model is surer of text that it was trained on, so it asks the later tiers less and looks faster.
Keep these sources apart from those in models/SOURCES.md and training/packages.py.
"""

import argparse
import gettext
import gzip
import hashlib
import html
import json
import re
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path
from random import Random
from typing import Any
from zipfile import ZipFile

TARGET = Path(__file__).resolve().parent.parent / "target"
MIB = 1 << 20
SHORTEST, LONGEST = 300, 8000

# Each kind's packages, the files to read in them, and the most MiB to take.
SOURCES: dict[str, list[tuple[str, str, float]]] = {
    "prose": [
        ("anarchism", "html/*.html", 4.25),
        ("gnome-user-docs", "help/C/*/*.page", 0.5),
        ("linux-doc-6.1", "html/[a-s]*/*.html", 4),
        ("postgresql-doc-15", "*.html", 3.5),
    ],
    "json": [
        ("golang-github-valyala-fastjson-dev", "testdata/citm_catalog.json", 0.5),
        ("golang-github-valyala-fastjson-dev", "testdata/twitter.json", 0.5),
        ("golang-k8s-kube-openapi-dev", "schemaconv/testdata/swagger.json", 2),
        ("node-caniuse-db", "features-json/*.json", 2),
        ("node-mdn-browser-compat-data", "browser-compat-data/data.json", 2),
        ("node-mdn-browser-compat-data", "browser-specs/index.json", 0.5),
        ("nodejs-doc", "all.json.gz", 3.25),
        ("python3-astroquery", "tests/data/*.json", 1),
        ("python3-license-expression", "*-index.json", 0.5),
    ],
    "code": [
        ("eslint", "eslint/lib/**/*.js", 2),
        ("golang-1.19-src", "src/net/**/*.go", 2.75),
        ("librust-rayon-dev", "*.rs", 0.5),
        ("libruby3.1", "*.rb", 2.5),
        ("libstdc++-12-dev", "c++/12/bits/*", 2),
        ("python3-sympy", "sympy/[c-p]*/*.py", 2.5),
    ],
    # Debian has little Korean, so programs' messages make up what the manuals lack.
    "korean": [
        ("apache2-doc", "ko/**/*.html", 1),
        ("blender-data", "ko/LC_MESSAGES/*.mo", 1),
        ("evolution-common", "ko/LC_MESSAGES/*.mo", 1),
        ("firefox-esr-l10n-ko", "*.xpi", 1),
        ("freeciv-data", "ko/LC_MESSAGES/*.mo", 1),
        ("gimp-help-ko", "*.html", 1),
        ("gnome-devel-docs", "ko/**/*.page", 1),
        ("gnome-user-docs", "ko/**/*.page", 1),
        ("gnucash-common", "ko/LC_MESSAGES/*.mo", 1),
        ("linux-doc-6.1", "ko_KR/*.gz", 1),
        ("mate-user-guide", "ko/**/*.xml", 1),
        ("postgresql-15", "ko/LC_MESSAGES/*.mo", 1),
        ("thunderbird-l10n-ko", "*.xpi", 1),
        ("wesnoth-1.16-httt", "ko/LC_MESSAGES/*.mo", 1),
        ("wesnoth-1.16-trow", "ko/LC_MESSAGES/*.mo", 1),
    ],
}
MESSAGE_FILES = (".ftl", ".properties")
PARAGRAPH = re.compile(r"<(p|para)(?:\s[^>]*)?>(.*?)</\1>", re.DOTALL)
HANGUL = re.compile("[가-힣]")
LATIN = re.compile("[A-Za-z]")
SENTENCE_END = re.compile("[a-z][.?!]|[다요오까][.?!:]|니다|세요|시오|다$")


def unpack(package: str, cache: Path) -> Path:
    folder = cache / package
    files = folder / "files"
    if not files.exists():
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(["apt-get", "download", "-qq", package], cwd=folder, check=True)
        # Renamed when whole, so that an interrupted run leaves nothing that passes for a package.
        partial = folder / "partial"
        subprocess.run(["dpkg-deb", "--extract", max(folder.glob("*.deb")), partial], check=True)
        partial.rename(files)
    return files


def read(path: Path) -> str:
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return data.decode("cp949" if b"charset=EUC-KR" in data[:300] else "utf-8", errors="replace")


def size(text: str) -> int:
    return len(text.encode())


def runs(parts: Iterable[str], rng: Random) -> Iterator[list[str]]:
    """Groups neighbouring parts, aiming at short lengths more often than long ones."""
    run: list[str] = []
    length, goal = 0, 0.0
    for part in parts:
        # Two bytes for what joins the parts.
        cost = size(part) + 2
        if run and (length >= goal or length + cost > LONGEST):
            yield run
            run, length = [], 0
        if not run:
            goal = SHORTEST * (LONGEST / SHORTEST) ** rng.uniform(0.1, 1)
        run.append(part)
        length += cost
    if run:
        yield run


def paragraphs(path: Path) -> Iterator[str]:
    if path.suffix == ".mo":
        with path.open("rb") as file:
            # `gettext` has no public way to list a catalogue.
            blocks = list(vars(gettext.GNUTranslations(file))["_catalog"].values())
    elif path.suffix == ".xpi":
        with ZipFile(path) as archive:
            names = sorted(name for name in archive.namelist() if name.endswith(MESSAGE_FILES))
            lines = [line for name in names for line in archive.read(name).decode().splitlines()]
        blocks = [line.split("=", 1)[-1] for line in lines if not line.startswith("#")]
    elif path.suffix == ".gz":
        blocks = read(path).split("\n\n")
    else:
        marked_up = (match[2] for match in PARAGRAPH.finditer(read(path)))
        blocks = [html.unescape(re.sub(r"<[^>]*>", "", block)) for block in marked_up]
    return (" ".join(block.split()) for block in blocks)


def sentences(path: Path, korean: bool, seen: set[str]) -> Iterator[str]:
    """Paragraphs, less headings, repeated notices and what was left untranslated."""
    for text in paragraphs(path):
        # Compares bytes: a syllable has three.
        in_language = (3 * len(HANGUL.findall(text)) > len(LATIN.findall(text))) == korean
        if in_language and SENTENCE_END.search(text) and text not in seen:
            seen.add(text)
            yield text


def records(value: Any, rng: Random) -> Iterator[str]:
    """Cuts a document into pages of whole neighbouring members, each valid JSON."""
    if isinstance(value, dict):
        brackets, members = "{}", [(f"{compact(key)}:", item) for key, item in value.items()]
    elif isinstance(value, list):
        brackets, members = "[]", [("", item) for item in value]
    else:
        return
    fitting = []
    for key, item in members:
        member = key + compact(item)
        if size(member) + len(brackets) <= LONGEST:
            fitting.append(member)
        else:
            yield from records(item, rng)
    yield from (brackets[0] + ",".join(run) + brackets[1] for run in runs(fitting, rng))


def compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def pieces(kind: str, path: Path, rng: Random, seen: set[str]) -> Iterable[str]:
    if kind == "json":
        document = json.loads(read(path))
        whole = compact(document)
        return [whole] if size(whole) <= LONGEST else records(document, rng)
    if kind == "code":
        # Cut where a blank line is followed by little indentation, so mostly between definitions.
        blocks = re.split(r"\n\n(?= {0,6}\S)", read(path))
        # Licence headers are nearly the same in every file.
        return map("\n\n".join, runs((b for b in blocks if "Copyright" not in b), rng))
    return map("\n\n".join, runs(sentences(path, kind == "korean", seen), rng))


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def sample(texts: Iterable[str], budget: float) -> Iterator[str]:
    """Takes texts in the order of their hashes, which spreads the choice over all the files."""
    for text in sorted(texts, key=digest):
        if budget <= 0:
            return
        if SHORTEST <= size(text) <= LONGEST and "\ufffd" not in text:
            budget -= size(text)
            yield text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=TARGET / "benchmark-rows.jsonl")
    parser.add_argument("--cache", type=Path, default=TARGET / "benchmark-packages")
    args = parser.parse_args()

    rows: dict[str, dict[str, Any]] = {}
    seen: set[str] = set()
    for kind, sources in SOURCES.items():
        for package, pattern, mebibytes in sources:
            # A generator for each source, so that an update of one leaves the others' rows alone.
            rng = Random(package)
            paths = sorted(unpack(package, args.cache).rglob(pattern))
            files = [path for path in paths if path.is_file() and not path.is_symlink()]
            texts = {text for path in files for text in pieces(kind, path, rng, seen)}
            chosen = list(sample(texts - rows.keys(), mebibytes * MIB))
            if not chosen:
                raise SystemExit(f"{package} has no {kind} text in {pattern}")
            for text in chosen:
                name = f"{package}-{digest(text)}"
                rows[text] = {"id": name, "kind": kind, "label": 0, "text": text}
            print(f"{kind}, {package}: {len(chosen)} rows, {sum(map(size, chosen)) / MIB:.2f} MiB")

    # Mixed, so that the first rows are a fair sample of all.
    lines = (json.dumps(rows[text]) + "\n" for text in sorted(rows, key=digest))
    args.output.parent.mkdir(parents=True, exist_ok=True)
    args.output.write_bytes("".join(lines).encode())


if __name__ == "__main__":
    main()
