"""Moré and Thuente's search for a step that meets Wolfe's strong conditions, with L-BFGS-B's constants."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

LEAST_FALL, MOST_SLOPE = 1e-3, 0.9  # as shares of the slope at the start
MOST_TRIALS, LONGEST_STEP = 20, 1e10
LEAST_GROWTH, MOST_GROWTH = 1.1, 4  # of a step that has not yet passed the minimum
SHRINKAGE, NARROWEST = 0.66, 0.1  # of the interval around the minimum


class Probe(NamedTuple):
    step: float
    loss: float
    slope: float

    def tilted(self, slope: float) -> "Probe":
        return Probe(self.step, self.loss - self.step * slope, self.slope - slope)


def search_line(probe: Callable[[float], Probe], start: Probe, step: float) -> Probe | None:
    """The last probe made, if it will do. `start` is at step 0, and slopes down."""
    best, far, is_bracketed = start, start, False
    fall, widths, has_turned = LEAST_FALL * start.slope, [2 * LONGEST_STEP, LONGEST_STEP], False
    reach, is_last = (0.0, step + MOST_GROWTH * step), False
    for _ in range(MOST_TRIALS):
        trial = probe(step)
        has_fallen = trial.loss <= start.loss + step * fall
        if is_last or (
            has_fallen and (abs(trial.slope) <= -MOST_SLOPE * start.slope or step == LONGEST_STEP)
        ):
            return trial

        # Until the loss has both fallen and turned up, a fall that is too slight is measured from the least.
        has_turned |= has_fallen and trial.slope >= 0
        tilt = fall if trial.loss <= best.loss and not (has_fallen or has_turned) else 0
        old, new = best.tilted(tilt), trial.tilted(tilt)
        step = math.nan
        with suppress(ArithmeticError):
            step = _next_step(old, new, far.tilted(tilt) if is_bracketed else None, reach)
        if not new.loss <= old.loss:
            far, is_bracketed = trial, True
        elif new.slope * old.slope < 0:
            best, far, is_bracketed = trial, best, True
        else:
            best = trial

        if is_bracketed:
            low, high = reach = min(best.step, far.step), max(best.step, far.step)
            if high - low >= SHRINKAGE * widths[-2] or math.isnan(step):
                step = (low + high) / 2
            widths.append(high - low)
            if is_last := not low < step < high or high - low <= NARROWEST * high:
                if best is trial:
                    return trial
                step = best.step
        else:
            step = min(reach[1], LONGEST_STEP, step)
            reach = step + LEAST_GROWTH * (step - best.step), step + MOST_GROWTH * (step - best.step)
    return None


def _next_step(best: Probe, trial: Probe, far: Probe | None, reach: tuple[float, float]) -> float:
    """Interpolate. `far` is the other end of an interval that holds the minimum, once there is one."""
    gap, limit = best.step - trial.step, reach[trial.step > best.step]

    def distance(step: float) -> float:
        return abs(step - trial.step)

    if not trial.loss <= best.loss:
        cubic = _cubic_minimum(best, trial)
        quadratic = best.step - gap / 2 * best.slope / (best.slope - (best.loss - trial.loss) / gap)
        return cubic if abs(cubic - best.step) < abs(quadratic - best.step) else (cubic + quadratic) / 2
    if trial.slope * best.slope >= 0 and abs(trial.slope) >= abs(best.slope):
        return limit if far is None else _cubic_minimum(trial, far)

    cubic, secant = _cubic_minimum(trial, best), trial.step + gap * trial.slope / (trial.slope - best.slope)
    if trial.slope * best.slope < 0:
        return max(secant, cubic, key=distance)
    onward = cubic if (cubic - trial.step) * gap < 0 else limit
    if far is None:
        return min(max(max(secant, onward, key=distance), reach[0]), reach[1])
    return min(secant, onward, trial.step + SHRINKAGE * (far.step - trial.step), key=distance)


def _cubic_minimum(one: Probe, other: Probe) -> float:
    """Of the cubic that has both probes' losses and slopes; NaN if there is none."""
    gap = other.step - one.step
    bend = 3 * (one.loss - other.loss) / gap + one.slope + other.slope
    square = bend * bend - one.slope * other.slope
    root = math.copysign(math.sqrt(square), gap) if square > 0 else math.nan
    return one.step + gap * (root - one.slope + bend) / (2 * root - one.slope + other.slope)
