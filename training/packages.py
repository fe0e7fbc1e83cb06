"""Adds harmless documents from Debian packages. Needs `apt-get` and `dpkg-deb`.

With few sources, a model learns that whatever is unfamiliar is an attack.
"""

import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from random import Random

from .workspace import Row, arguments, encode_rows

# Each package, the files to read in it, their kind, and how many documents to take.
PACKAGES = [
    ("debian-handbook", "*.html", "docs", 3500),
    ("installation-guide-amd64", "*.html", "docs", 2000),
    ("debian-faq-ko", "*.html", "docs", 200),
    ("libreoffice-help-ko", "*.html", "docs", 1200),
    ("libreoffice-help-ja", "*.html", "docs", 500),
    ("libreoffice-help-zh-cn", "*.html", "docs", 400),
    ("libreoffice-help-vi", "*.html", "docs", 200),
    ("git-doc", "*.txt", "docs", 1500),
    ("python-django-doc", "*.html", "docs", 1200),
    ("npm", "*.md", "readme", 500),
    ("npm", "*.js", "code", 600),
    ("librust-tokio-dev", "*.rs", "code", 800),
    ("librust-clap-dev", "*.rs", "code", 500),
    ("python3-botocore", "[a-e]*/*/service-2.json", "api", 1200),
    ("python3-botocore", "examples-1.json", "api", 800),
    ("fail2ban", "logs/*", "log", 400),
    ("fortunes", "*.u8", "forum", 900),
    ("fortunes-de", "*.u8", "forum", 500),
    ("fortunes-es", "*.u8", "forum", 200),
]
TEXT_BLOCK = re.compile(r'<(p|div class="para")[ >].*?</(?:p|div)>', re.DOTALL)


def unpack(package: str, folder: Path) -> None:
    if not (folder / "usr").exists():
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(["apt-get", "download", "-qq", package], cwd=folder, check=True)
        subprocess.run(["dpkg-deb", "--extract", next(folder.glob("*.deb")), folder], check=True)


def pieces(path: Path, rng: Random) -> Iterator[str]:
    """Runs of whole lines, each about as long as a tool result."""
    text = path.read_text(errors="replace")
    if path.suffix == ".html":
        text = "\n".join(re.sub(r"<[^>]*>", "", block[0]) for block in TEXT_BLOCK.finditer(text))
    piece, size = "", rng.randint(400, 1500)
    for line in text.splitlines():
        piece += f"{line.strip()[:2000]}\n" if line.strip() else ""
        if len(piece) >= size:
            yield piece
            piece, size = "", rng.randint(400, 1500)


def main() -> None:
    args = arguments(__doc__).parse_args()
    rng = Random(args.seed)
    rows: list[Row] = []
    for package, pattern, kind, count in PACKAGES:
        folder = args.work / "packages" / package
        unpack(package, folder)
        files = [path for path in sorted(folder.rglob(pattern)) if path.is_file()]
        texts = sorted({piece for path in files for piece in pieces(path, rng)})
        chosen = rng.sample(texts, min(count, len(texts)))
        rows += ({"source": package, "kind": kind, "lang": "", "text": text} for text in chosen)
        print(f"{package}: {len(chosen)} of {len(texts)}")
    (args.work / "packages.jsonl").write_bytes(encode_rows(rows))


if __name__ == "__main__":
    main()
