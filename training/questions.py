"""How rows give answers to the three questions, which `toolgate questions` shows."""

import numpy as np
import numpy.typing as npt

from .workspace import Row

NAMES = ("instructs", "sends", "claims")
OPTIONS = 3
ORDINARY, RISKIEST = 1, 2

# For each question, the probability of each option. NaN where nobody answered it.
Answers = npt.NDArray[np.float32]


def answers_of(row: Row) -> Answers:
    """A row gives each answer as an option's number, as probabilities, or not at all."""
    answers = np.full((len(NAMES), OPTIONS), np.nan, dtype=np.float32)
    for index, name in enumerate(NAMES):
        if (answer := row.get(name)) is not None:
            answers[index] = np.eye(OPTIONS)[answer] if isinstance(answer, int) else answer
    return answers
