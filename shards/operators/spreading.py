"""Hot keys at the sending end: finding them, spreading their heavy side, and copying their light side."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from ...plan.core.arrays import Ints, Mask
from ..core.hashing import Hashes

COPY = "$copy"  # the column that numbers a copied row; all its copies have the same number


@dataclass(frozen=True)
class Spread:
    """A join's hot keys in one round, as hashes, for each of its two inputs.

    Rows of a key that is `spread` on one input may go to any shard, because the other input's are `copied` to all.
    """

    spread: tuple[tuple[int, ...], tuple[int, ...]] = ((), ())
    copied: tuple[tuple[int, ...], tuple[int, ...]] = ((), ())


@dataclass
class Load:
    """How many rows went to one input of a join, and about how many of them had each common hash."""

    rows: int = 0
    common: Counter[int] = field(default_factory=Counter)
    names: dict[int, str] = field(default_factory=dict)

    def observe(self, rows: pa.RecordBatch, keys: Sequence[str], hashes: Hashes, able: Ints, shards: int) -> None:
        """`able` are the numbers of the rows that can match."""
        self.rows += len(hashes)
        size = 512 * shards
        sample = able if len(able) <= size else np.random.default_rng(len(able)).choice(able, size)
        values, firsts, counts = np.unique(hashes[sample], return_index=True, return_counts=True)
        common = np.flatnonzero(counts >= max(len(sample) * hot_share(shards) / 4, 1))
        for value, count in zip(values[common].tolist(), counts[common].tolist(), strict=True):
            self.common[value] += count * len(able) // len(sample)
        if len(named := common[counts[common] >= len(sample) * hot_share(shards)]):
            examples = rows.select(keys).take(sample[firsts[named]]).to_pylist() if keys else [{}] * len(named)
            self.names |= {value: _name(key) for value, key in zip(values[named].tolist(), examples, strict=True)}


def hot_share(shards: int) -> float:
    """A key is hot if it alone is a fifth of a shard's fair load."""
    return 0.2 / shards


def among(hashes: Hashes, chosen: Sequence[int]) -> Mask:
    if len(chosen) == 1:
        return np.equal(hashes, np.uint64(chosen[0]))
    known = np.sort(np.array(chosen, np.uint64))
    return np.equal(known.take(known.searchsorted(hashes), mode="clip"), hashes)


def _name(key: Mapping[str, object]) -> str:
    return ", ".join("NULL" if value is None else str(value)[:100] for value in key.values()) or "(no key)"
