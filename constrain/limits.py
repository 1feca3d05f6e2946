"""Bounds on what one schema may cost."""

from dataclasses import dataclass, fields


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Pass as `limits=` to raise or lower a bound. docs/limits.md describes each."""

    schema_bytes: int = 16_000_000
    schema_depth: int = 200
    output_depth: int = 64
    pattern_states: int = 100_000
    alternatives: int = 400
    number_digits: int = 40
    indent: int = 64
    work: int = 2_000_000
    mask_work: int = 400_000
    grammar_size: int = 2_000_000
    ambiguity: int = 2000

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            # Nesting is released, and parsed by whoever reads the output, with recursion.
            most = 1000 if field.name == "output_depth" else 2**31 - 1
            if type(value) is not int or not 0 < value <= most:
                raise ValueError(f"Limits.{field.name} must be from 1 to {most:,}, not {value!r}")


DEFAULT_LIMITS = Limits()
