"""Reading a column at a time must give the rows and the faults that reading one record at a time gives."""

import json
import os
from dataclasses import replace
from random import Random

import pytest
from awkward_json import Awkward
from files.tables import array, kind, mapping, read, row, table

from shardjoin.connectors import registry
from shardjoin.connectors.formats.base import message_format
from shardjoin.connectors.formats.json import format as json_format
from shardjoin.connectors.formats.json import objects
from shardjoin.connectors.formats.json.records import RecordReader
from shardjoin.connectors.options import TableOptions
from shardjoin.plan.core.errors import UserError

SEEDS = int(os.environ.get("SHARDJOIN_JSON_SEEDS", 20))
SPELLINGS = {
    "ad_id": ["adId", "AD ID"],
    "n": ["N"],
    "N": ["n"],
    "价格": [],
    "data": ["Data"],
    "geo_ip": ["geo-ip", "GeoIp"],
}
OTHERS = ["more", "", "0", "1", "string", "long", "map", "array", "com.x.Geo", "Geo", "columns", "schema", "payload"]
SCALARS = ["STRING"] * 5 + ["BIGINT", "DOUBLE", "BOOLEAN", "DECIMAL(9, 2)"]
CHOICES = {"field-names": ["exact", "any-style"], "avro-unions": ["unwrap", "keep"]}


def random_fields(random, depth):
    return {name: random_type(random, depth) for name in random.sample(list(SPELLINGS), random.randint(1, 4))}


def random_type(random, depth):
    match random.randrange(7) if depth else None:
        case 0 | 1:
            return row(**random_fields(random, depth - 1))
        case 2:
            return array(random_type(random, depth - 1))
        case 3:
            return mapping("STRING", random_type(random, depth - 1))
    return kind(random.choice(SCALARS))


def random_path(random, type):
    if type.name == "ROW" and random.random() < 0.8:
        name, member = random.choice(type.members)
        return name, *random_path(random, member)
    return (random.choice(OTHERS),) if type.name == "MAP" and random.random() < 0.8 else ()


def partly(random, field):
    paths = frozenset(random_path(random, field.type) for _ in range(random.randrange(4)))
    return field if () in paths else replace(field, paths=paths)


class Producer(Awkward):
    def __init__(self, random, spaces):
        super().__init__(random, random.choice([0, 0.003, 0.02, 0.1]), spaces)
        respells = random.random() < 0.4
        self.usual = {name: random.choice([name, *others * respells]) for name, others in SPELLINGS.items()}
        self.times = random.choice([[0, 1, 1, 1, 1], [1], [0] + [1] * 100])  # that a record has a field
        self.others = random.sample(OTHERS, 4) + ['a\\"b'] * (random.random() < 0.2)

    def record(self, fields):
        random, members = self.random, []
        for name, type in fields:
            for _ in range(random.choice(self.times) + self.is_odd()):
                key = random.choice([name, *SPELLINGS[name]]) if self.is_odd() else self.usual[name]
                members.append((key, self.of_type(type)))
        members += [(key, self.value(OTHERS)) for key in random.sample(self.others, random.randrange(3))]
        random.shuffle(members)
        return self.object(members)

    def of_type(self, type):
        random, size = self.random, self.random.randrange(4)
        if self.is_odd():
            return self.object([(random.choice(OTHERS), self.of_type(type))])
        if self.is_odd() or (type.name == "STRING" and not size):
            return self.value([*OTHERS, *SPELLINGS])
        match type.name if random.random() < 0.9 else "NULL":
            case "ROW":
                return self.record(type.members)
            case "ARRAY":
                return self.array([self.of_type(type.members[0][1]) for _ in range(size)])
            case "MAP":
                return self.object([(random.choice(OTHERS), self.of_type(type.members[1][1])) for _ in range(size)])
        return "null" if not size else self.scalar() if type.name == "STRING" else random.choice(["1", "0", '"1"'])

    def line(self, fields):
        if self.is_odd():
            inner = self.object([("0", self.scalar()), ("1", "2")])
            pandas = [[(name, inner) for name, _ in fields], [("columns", "[]"), ("data", "[]"), (fields[0][0], "{}")]]
            return self.object(self.random.choice([*pandas, [("payload", self.record(fields))]]))
        return self.damaged(self.record(fields))


def outcome(decode):
    try:
        return repr(decode())
    except UserError as error:
        return str(error)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_awkward_records_give_the_same_rows_and_faults_either_way(monkeypatch, tmp_path, seed):
    random, is_file = Random(seed), seed % 2
    columns = random_fields(random, 3)
    options = {f"json.{name}": random.choice(values) for name, values in CHOICES.items() if random.random() < 0.5}
    options[random.choice(["json.ignore-parse-errors"] * 7 + ["json.fail-on-missing-field"])] = "true"
    declared = table(tmp_path / "in.json", "json", columns, options)
    wanted = tuple(partly(random, field) for field in declared.fields if random.random() < 0.85)
    producer = Producer(
        random, random.choice([[""], [""] * 9 + [" "], ["", " ", "\t", "\r"] + ["\n "] * (not is_file)])
    )
    lines = [producer.line(list(columns.items())).encode() for _ in range(150)]
    (tmp_path / "in.json").write_bytes(random.choice([b"\n", b"\r\n"]).join(lines))

    def decode():
        if is_file:
            source = registry.open_source(declared, wanted)
            found = list(map(source.read, source.splits(8000)))
            return [(part.rows.to_pylist(), part.trace(range(len(part.rows))), part.rejected) for part in found]
        format = message_format(TableOptions(declared), declared.fields)
        found = [format.decode(lines[start : start + 50], wanted, str) for start in range(0, len(lines), 50)]
        return [(part.rows.to_pylist(), part.origins.tolist(), part.rejected) for part in found]

    monkeypatch.setattr(json_format, "_MIN_COLUMN_BYTES", 0)
    monkeypatch.setattr(json_format, "_CHUNK_BYTES", random.choice([3000, 1 << 20]))
    monkeypatch.setattr(objects, "_MAX_KEYS", random.choice([3, 128, 128]))
    by_column = outcome(decode)
    monkeypatch.setattr(json_format, "_MIN_COLUMN_BYTES", 1 << 30)
    assert by_column == outcome(decode)


@pytest.mark.parametrize("has_own_keys", [False, True])
def test_usual_logs_are_not_read_one_record_at_a_time(monkeypatch, tmp_path, has_own_keys):
    def record(n):
        found = {"adId": f'"{n}"/é', "device": {"os": "a", "ids": [n]} if n % 3 else None, "tags": {f"k{n}": n}}
        return found | {"extra": {"a": [1.5, None]}} | {f"own{n * has_own_keys}": 1} | ({"late": n} if n > 600 else {})

    def expected(n):
        found = record(n)
        same = {"ad_id": found["adId"], "device": found["device"], "late": found.get("late")}
        return same | {"tags": [(f"k{n}", n)], "extra": '{"a":[1.5,null]}'}

    monkeypatch.setattr(RecordReader, "read", lambda *_: pytest.fail("a record was read by Python"))
    (tmp_path / "in").write_text("".join(json.dumps(record(n)) + "\n" for n in range(700)))
    columns = {"ad_id": "STRING", "device": row(os="STRING", ids=array("INT")), "late": "INT"}
    columns |= {"tags": mapping("STRING", "INT"), "extra": "STRING"}
    assert read(table(tmp_path / "in", "json", columns)) == list(map(expected, range(700)))


@pytest.mark.parametrize("separators", [(",", ":"), (", ", ": "), (" ,  ", ":")])
@pytest.mark.parametrize("items", [[10, None, -2.5, True], ["", "a,b", " [", "]", None, "上海 "], ['"', "{"], [[1], 2]])
def test_arrays_of_scalars_are_cut_at_their_own_commas(tmp_path, separators, items):
    random = Random(0)
    arrays = [random.choices(items, k=random.randrange(4)) for _ in range(400)]
    lines = [json.dumps({"v": each}, separators=separators, ensure_ascii=False) for each in arrays]
    (tmp_path / "in").write_text("\n".join(lines), "utf-8")
    texts = [[item if item is None or type(item) is str else json.dumps(item) for item in each] for each in arrays]
    assert [found["v"] for found in read(table(tmp_path / "in", "json", {"v": array("STRING")}))] == texts


def test_lines_that_are_valid_only_together_are_bad(tmp_path):
    (tmp_path / "in").write_text('{"n":1}\n' * 600 + '{"n":2,"a":\n{"n":3}}\n{"n":4}{"n":5}\n')
    assert read(table(tmp_path / "in", "json", {"n": "INT"}, {"json.ignore-parse-errors": "true"})) == [{"n": 1}] * 600
