"""How `constrain generate` is to answer."""

import os
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Settings:
    model: str
    device: str | None
    slots: int
    seed: int | None
    system: str | None
    raw: bool
    describe: bool
    scores: bool
    confidence: bool
    compiling: dict[str, Any]
    decoding: dict[str, Any]

    def options(self) -> dict[str, Any]:
        """All that decides what a row says, by the name of its option."""
        options = {
            "model": os.path.realpath(self.model) if os.path.isdir(self.model) else self.model,
            **{name: getattr(self, name) for name in ("system", "raw", "describe", "confidence")},
            "score": self.scores,
            **self.compiling,
            **{name: self.decoding.get(name) for name in ("temperature", "top_p", "top_k")},
            "reasoning_tokens": self.decoding["reasoning_tokens"],
            "max_new_tokens": self.decoding["max_new_tokens"],
            "beams": self.decoding["num_beams"],
            "seed": self.seed if self.decoding["do_sample"] else None,
        }
        return {f"--{name.replace('_', '-')}": value for name, value in options.items()}
