"""Noticing that training has diverged, and keeping weights from before it did."""

import math

from torch import Tensor, nn

_WINDOW = 20
_POOR, _BAD = 2.0, 100.0
"""Losses, as multiples of what they were at first."""


class Watch:
    """Weights blow up some steps before the loss shows it, and take the running average with them.

    So a copy of the average counts as good only once a whole window of sound steps has followed it.

    Attributes:
        first: Each loss when it was first seen, and at least 1. It is filled in as training goes.
        bad_steps: How many steps in a row have had a loss far too high, or not finite.
    """

    def __init__(self, average: nn.Module, step: int, first: dict[str, float]) -> None:
        self._average, self.first, self.bad_steps = average, first, 0
        self._good_step, self._good = self._candidate = step, self._copy()
        self._sound_steps = 0

    def see(self, step: int, losses: dict[str, float], learnt: bool) -> None:
        """Take in the step that has just brought the count to `step`."""
        for name, value in losses.items():
            if math.isfinite(value):
                self.first.setdefault(name, max(1.0, value))
        level = sum(losses.values()) / max(1.0, sum(self.first.get(name, 1.0) for name in losses))
        self.bad_steps = 0 if learnt and level < _BAD else self.bad_steps + 1
        if self.bad_steps or level > _POOR:
            self._sound_steps = 0
            self._candidate = self._good_step, self._good
            return
        self._sound_steps += 1
        if self._sound_steps % _WINDOW == 0:
            (self._good_step, self._good), self._candidate = self._candidate, (step, self._copy())

    def diverged(self, at_end: bool) -> bool:
        """A run that ends on several bad steps has no time left to recover."""
        return self.bad_steps >= (3 if at_end else _WINDOW)

    def go_back(self) -> int:
        """Put the good weights into the average, and give the step that they are from."""
        self._average.load_state_dict(self._good)
        return self._good_step

    def _copy(self) -> dict[str, Tensor]:
        return {key: value.clone() for key, value in self._average.state_dict().items()}
