"""LoRAs, as people type them: FILE or FILE:WEIGHT."""

import re
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Lora:
    file: Path
    weight: float

    @classmethod
    def parse(cls, text: str) -> "Lora":
        weighted = re.fullmatch(r"(.+):(-?(?:\d+\.?\d*|\.\d+)(?:e-\d+)?)", text)
        file, weight = weighted.groups() if weighted else (text, 1)
        return cls(Path(file).expanduser(), float(weight))
