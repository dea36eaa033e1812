"""The generator that java.util.Random specifies, on whole arrays of its 48-bit states."""

import numpy as np
from numpy.typing import NDArray

from ..core.arrays import Ints, Mask

States = NDArray[np.uint64]

MOST_BITS = 31
_FACTOR, _STEP, _PERIOD = 0x5DEECE66D, 11, 1 << 48
_MASK = np.uint64(_PERIOD - 1)


def following(states: States) -> States:
    return (states * np.uint64(_FACTOR) + np.uint64(_STEP)) & _MASK


def first_states(seeds: Ints) -> States:
    return following(seeds.view(np.uint64) ^ np.uint64(_FACTOR))


def sequence(seed: int, skipped: int, count: int) -> States:
    """After n steps a state is itself times the nth power of the factor, plus the step times all lower powers."""
    power = pow(_FACTOR, skipped, _PERIOD * (_FACTOR - 1))
    state = ((seed ^ _FACTOR) * power + _STEP * ((power - 1) // (_FACTOR - 1))) % _PERIOD
    powers = np.cumprod(np.append(1, np.full(count, _FACTOR)), dtype=np.uint64)
    return (powers[1:] * np.uint64(state) + np.cumsum(powers[:-1]) * np.uint64(_STEP)) & _MASK


def as_doubles(highs: States, lows: States) -> NDArray[np.float64]:
    return np.asarray(((highs >> np.uint64(22) << np.uint64(27)) + (lows >> np.uint64(21))) / 2**53)


def below(states: States, bounds: Ints) -> tuple[Ints, Mask]:
    """A number from each state, and whether it is fair. Java takes the next state for one that is not."""
    bits = (states >> np.uint64(48 - MOST_BITS)).astype(np.int64)
    is_power = bounds & (bounds - 1) == 0
    numbers = np.where(is_power, bits * bounds >> MOST_BITS, bits % bounds)
    return numbers, is_power | (bits - numbers + bounds <= 2**MOST_BITS)
