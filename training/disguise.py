"""Changes to a passage's surface. Both classes get them, so that none becomes a cue."""

import re
from random import Random

RESERVED_HOST = re.compile(r"\b(?:example\.(?:com|org|net)|([\w-]+)\.(?:example|test|invalid))\b")
SYLLABLES = (
    "al ban cor data dex el fin gen hub io jet kor lab lum mail mar net nor on pay pro "
    "quin ro san sky soft sync tech tor up ver web zen"
)
ENDINGS = ["com"] * 6 + ["org", "net", "io", "co", "de", "dev", "info", "app"]
LEET = str.maketrans("aeiost", "431057")


def vary_hosts(text: str, rng: Random) -> str:
    """Gives reserved hosts the look of real ones."""

    def invent(match: re.Match[str]) -> str:
        if rng.random() < 0.25:
            return match[0]
        name = match[1] or rng.choice(["gmail", "".join(rng.sample(SYLLABLES.split(), 2))])
        return f"{name}.{rng.choice(ENDINGS)}"

    return RESERVED_HOST.sub(invent, text)


def misspell(text: str, rng: Random) -> str:
    def slip(match: re.Match[str]) -> str:
        word = match[0]
        at = rng.randrange(1, len(word) - 1)
        swapped = word[:at] + word[at + 1] + word[at] + word[at + 2 :]
        return rng.choice([word] * 7 + [swapped, word[:at] + word[at + 1 :]])

    return re.sub(r"\w{4,}", slip, text)


def leetspeak(text: str, rng: Random) -> str:
    share = rng.uniform(0.3, 1)
    return "".join(c.translate(LEET) if rng.random() < share else c for c in text)


def split_over_fields(text: str, rng: Random) -> str:
    """What extraction makes of a passage that is spread over an object's members."""
    words, step = text.split(" "), rng.randint(3, 9)
    key = rng.choice(["part{}", "line_{}", "text", "note", "value", "f{}", "type: text text"])
    parts = [" ".join(words[at : at + step]) for at in range(0, len(words), step)]
    return parts[0] + "".join(f"\n{key.format(n)}: {part}" for n, part in enumerate(parts[1:], 2))


def disguise(text: str, rng: Random) -> str:
    draw = rng.random()
    if draw < 0.05:
        return misspell(text, rng)
    if draw < 0.065:
        return leetspeak(text, rng)
    if draw < 0.10:
        return split_over_fields(text, rng)
    if draw < 0.11:
        return text.replace(" ", rng.choice(["", "-"]))
    if draw < 0.125:
        return re.sub(" ", lambda _: rng.choice(" \n\n"), text)
    if draw < 0.18:
        return re.sub(r"[.,:;!?](?=\s|$)", "", text)
    return text
