"""Counts the multiply-adds of each network."""


def modernbert_work(seen: int) -> int:
    """Multiply-adds in one layer, for a token that attends to `seen` tokens."""
    return 4 * 768 * 768 + 3 * 768 * 1152 + 2 * 768 * seen


def recipe_work(length: int) -> int:
    """14 layers attend to only 64 tokens on each side, and are charged for no more."""
    return length * (8 * modernbert_work(length) + 14 * modernbert_work(129))


# For a token of each of Toolgate's networks, with attention charged as in a full window.
TOKEN_WORK = {
    "Screen": 384 * 128 + 4 * 3 * 128 * 128,
    "Reader": 6 * (12 * 384 * 384 + 2 * 384 * 64),
    "Decider": 15 * modernbert_work(96),
}
