"""Following a path in bulk must give what parsing each document in Python gives."""

import json
import os
from random import Random

import pytest
from awkward_json import NUMBERS, Awkward
from expressions.harness import Table
from seeds import each_seed

from shardjoin.plan.core.errors import UserError
from shardjoin.plan.expressions import json_documents
from shardjoin.plan.expressions.json_values import MemberParser
from shardjoin.plan.expressions.scalars import json as functions
from shardjoin.plan.stages.edges import Project
from shardjoin.shards.core.failures import Guard, Watch
from shardjoin.shards.core.steps import project

SEEDS = int(os.environ.get("SHARDJOIN_JSON_SEEDS", 8))
KEYS = ["a", "a", "b", "é c", ""]
STEPS = [".a", ".a", ".a", ".b", "[''é c'']", "['''']", "[0]", "[-1]", "[2]", "[''a\"b'']"]
CALLS = [
    "JSON_VALUE(j, '{}')",
    "JSON_VALUE(j, '{}' DEFAULT 'empty' ON EMPTY DEFAULT 'error' ON ERROR)",
    "JSON_EXISTS(j, '{}')",
    "JSON_EXISTS(j, '{}' UNKNOWN ON ERROR)",
    "JSON_QUERY(j, '{}')",
    "JSON_QUERY(j, '{}' EMPTY ARRAY ON EMPTY EMPTY OBJECT ON ERROR)",
    "JSON_QUERY(j, '{}' WITH CONDITIONAL ARRAY WRAPPER)",
    "JSON_QUERY(j, '{}' RETURNING ARRAY<STRING>)",
]


def outcome(table, sql, monkeypatch, least_bytes):
    monkeypatch.setattr(functions, "_MIN_BULK_BYTES", least_bytes)
    try:
        return repr(table.compute(sql))
    except UserError as error:
        return str(error)


def check(seed, monkeypatch):
    random = Random(seed)
    writer = Awkward(random, random.choice([0, 0.02, 0.1]), random.choice([[""], ["", " ", "\n", "\r\n\t"]]))

    def document():
        members = [(random.choice(KEYS), writer.value(KEYS)) for _ in range(random.randrange(4))]
        return writer.damaged(writer.object(members) if random.random() < 0.9 else writer.value(KEYS, 3))

    table = Table({"j": ("STRING", [document() if random.random() < 0.95 else None for _ in range(120)])})
    json_documents._asked_below.cache_clear()
    for call in CALLS * 2:
        path = random.choice(["", "lax "]) + "$" + "".join(random.choices(STEPS, k=random.choice([1, 1, 2, 3])))
        sql = call.format(path)
        assert outcome(table, sql, monkeypatch, 0) == outcome(table, sql, monkeypatch, 1 << 30), sql


def test_awkward_documents_give_the_same_results_either_way():
    each_seed(range(SEEDS), check)


@pytest.mark.parametrize("type", ["INT", "BIGINT", "DOUBLE", "BOOLEAN", "STRING"])
def test_each_value_is_returned_or_refused_as_python_does(monkeypatch, type):
    sql = f"JSON_VALUE(j, 'lax $.a' RETURNING {type} ERROR ON EMPTY)"
    for value in (*NUMBERS, "true", "null", '"7"', "[]", '1,"b":1e99999999999999999999', '1,"b":' + "9" * 4400):
        table = Table({"j": ("STRING", [f'{{"a":{value}}}', None])})
        assert outcome(table, sql, monkeypatch, 0) == outcome(table, sql, monkeypatch, 1 << 30), value


def test_the_calls_on_a_column_parse_it_once(monkeypatch):
    def batch(start):
        return Table(
            {
                "j": (
                    "STRING",
                    [json.dumps({"x": n, "y": {"n": n, "y": f'"{n}"'}, "z": [n]}) for n in range(start, start + 300)],
                )
            }
        )

    sql, parse, parsed = (
        "JSON_VALUE(j, '$.x') || JSON_VALUE(j, '$.y.n') || JSON_QUERY(j, '$.z')",
        MemberParser.parse,
        [],
    )
    monkeypatch.setattr(functions, "_DECODER", None)
    json_documents._asked_below.cache_clear()
    batch(0).compute(f"{sql} || JSON_VALUE(j, '$.y.y')")
    monkeypatch.setattr(MemberParser, "parse", lambda self, lines: parsed.append(len(lines)) or parse(self, lines))
    table = batch(300)
    step = Project((("a", table.bind(sql)), ("b", table.bind("JSON_VALUE(j, '$.y.y')"))))
    rows, _ = project(step, table.rows, Watch(Guard(), table.rows, {}))
    assert rows.to_pylist() == [{"a": f"{n}{n}[{n}]", "b": f'"{n}"'} for n in range(300, 600)]
    assert parsed == [300]
