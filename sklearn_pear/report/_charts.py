"""The axes of the page's charts. The templates draw them."""

import math
from dataclasses import dataclass

# A range this small beside the values themselves is rounding, and is drawn flat.
FLAT = 1e-9
MOST_DECIMALS = 8


@dataclass(frozen=True)
class Axis:
    """Round values that span some figures, however small their range is."""

    ticks: list[float]
    is_probability: bool

    @classmethod
    def of(cls, values: list[float], is_probability: bool, n_steps: int = 3) -> "Axis":
        from matplotlib.ticker import MaxNLocator

        low = min(values)
        high = max(values)
        if high - low <= FLAT * max(abs(low), abs(high)):
            margin = abs(low) / 100 or 0.01
            low -= margin
            high += margin
        ticks = MaxNLocator(n_steps, steps=[1, 2, 5, 10]).tick_values(low, high)
        return cls([float(tick) for tick in ticks], is_probability)

    def place(self, value: float) -> float:
        """From 0 at the first tick to 1 at the last."""
        return (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])

    def label(self, tick: float) -> str:
        scale = 100 if self.is_probability else 1
        step = scale * (self.ticks[1] - self.ticks[0])
        decimals = max(0, -math.floor(math.log10(step) + 1e-6))
        text = f"{scale * tick:z,.{decimals}f}" if decimals <= MOST_DECIMALS else f"{tick:z.3g}"
        return f"{text}%" if self.is_probability else text

    @property
    def label_length(self) -> int:
        return max(len(self.label(tick)) for tick in self.ticks)
