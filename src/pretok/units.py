"""Numbers as people read them."""


def metric(number: float, unit: str = "") -> str:
    """1.23M for a count, 1.23 MB with a unit."""
    prefixes = ["", "k", "M", "G" if unit else "B", "T", "P"]
    power = next((power for power in range(5) if number < 999.5 * 1000**power), 5)
    return f"{number / 1000**power:.3g}{' ' if unit else ''}{prefixes[power]}{unit}"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
