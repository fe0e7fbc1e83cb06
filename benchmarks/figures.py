"""Takes turns between the sides of a comparison, and prints it beside its target."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

Side = TypeVar("Side")


def in_turn(sides: Iterable[Side], turn: int) -> list[Side]:
    """Every other turn is in reverse, so that a steady drift cancels."""
    return list(sides)[:: -1 if turn % 2 else 1]


def p99(times: list[float]) -> float:
    return sorted(times)[math.ceil(0.99 * len(times)) - 1]


@dataclass(frozen=True)
class Target:
    """A ratio. Lower is better if `aim` is below `must`."""

    must: float
    aim: float

    def judge(self, ratio: float) -> str:
        sign, bound = (1, "at least") if self.aim > self.must else (-1, "at most")
        is_met, is_at_aim = (sign * ratio >= sign * it for it in (self.must, self.aim))
        outcome = "aim met" if is_at_aim else "met" if is_met else "MISSED"
        return f"{bound} {self.must:g}, aim {self.aim:g}: {outcome}"


def show(name: str, first: float, second: float, unit: str, target: Target | None = None) -> None:
    ratio = first / second if first > 0 and second > 0 else math.nan
    verdict = f" ({target.judge(ratio)})" if target else ""
    print(f"  {name}: {first:,.2f} against {second:,.2f} {unit}, ratio {ratio:.2f}{verdict}")
