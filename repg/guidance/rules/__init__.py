"""The step rules, by name. Nothing outside this folder asks which one is in use."""

from .authors import Authors
from .base import Call, Posterior, Rule
from .eq10 import Eq10
from .relative import Relative

RULES: dict[str, type[Rule]] = {"relative": Relative, "authors": Authors, "eq10": Eq10}

__all__ = ["RULES", "Call", "Posterior", "Rule", "rule_named"]


def rule_named(name: str | None) -> type[Rule]:
    return RULES[name or "relative"]
