"""Arrow casts a batch of plain texts. One odd text among them sends all the long way, and must change no result."""

import pytest
from expressions.harness import Table

NUMERALS = ["0", "-0", "-0.00", "007", "99.9999", "100", "-99.99995", "0.5", ".5", "5.", "1e1", " 1", "9" * 38, "1\n"]
TIMES = [
    *("2026-01-31 23:59:59", "2026-01-31 23:59:59.123456", "1969-12-31 23:59:59.9", "9999-12-31 23:59:59.999999"),
    *(
        "1000-01-01 00:00:00",
        "0000-01-01 00:00:00",
        "2026-02-30 00:00:00",
        "2024-02-29 00:00:00",
        "2026-01-31T01:02:03",
    ),
    *("2026-01-31 24:00:00", "2026-01-31 23:59:60", "2026-13-01 00:00:00", "2026-01-31 01:02", "2026-01-31 01:02:03Z"),
]


@pytest.mark.parametrize(
    ("type", "texts"),
    [
        *((f"DECIMAL({digits})", NUMERALS) for digits in ("6, 4", "2, 2", "38, 0")),
        *((name, TIMES) for name in ("TIMESTAMP(0)", "TIMESTAMP(9)", "TIMESTAMP_LTZ(3)")),
    ],
)
def test_a_text_is_cast_alike_whatever_its_neighbours(type, texts):
    def cast(texts):
        return Table({"s": ("STRING", texts)}).compute(f"CAST(TRY_CAST(s AS {type}) AS STRING)")

    assert [cast([text, None])[0] for text in texts] == cast([*texts, "odd"])[:-1]
