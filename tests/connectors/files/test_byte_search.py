import random

import pytest

from shardjoin.connectors.formats.arrays import find_byte, find_rare_byte


@pytest.mark.parametrize("find", [find_byte, find_rare_byte])
@pytest.mark.parametrize("size", [0, 1, 7, 8, 9, (1 << 18) - 1, 1 << 18, (1 << 18) + 1])
@pytest.mark.parametrize("share", [0, 0.002, 0.3, 1])
def test_a_byte_is_found_at_every_place_that_has_it(find, size, share):
    data = bytes(random.Random(size).choices(b"\na", [share, 1 - share], k=size))
    assert find(data, ord("\n")).tolist() == [place for place, byte in enumerate(data) if byte == ord("\n")]
