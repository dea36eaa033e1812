import csv
import io
import random
from decimal import Decimal

import pytest
from files.tables import array, mapping, parts, read, rejected, row, table, write

from shardjoin.connectors import registry
from shardjoin.plan.core.errors import UserError

COLUMNS = {"ad_id": "STRING", "n": "INT", "note": "STRING"}
CLEAN = [{"ad_id": "a", "n": 1, "note": "x"}, {"ad_id": "b", "n": None, "note": ""}]


@pytest.fixture
def file(tmp_path):
    def declare(content, columns=COLUMNS, **options):
        (tmp_path / "in.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        options = {f"csv.{key.replace('_', '-')}": value for key, value in options.items()}
        return table(tmp_path / "in.csv", "csv", columns, options)

    return declare


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("a,1,x\nb,,", {}),
        ("a;1;x\r\n\r\nb;;\r\n", {}),
        ("a,1,x,\nb,,,\n", {}),
        ("ad_id,n,note\ra,1,x\rb,,\r", {}),
        ('\ufeff"ad_id","n","note"\r\n"a","1","x"\r\n"b","",""\r\n', {}),
        ("Note\tAd ID\textra\tN\nx\ta\t?\t1\n\tb\t?\t\n", {}),
        ("Ad report,,\nMade on Monday\n\nad_id,n,note\n,,\na,1,x\nb,,\n,,\n", {}),
        ("sep=|\nad_id|n|note\na|1|x\nad_id|n|note\nb||\n", {}),
        ("ad_id, n, note\na, 1, x\nb, , \n", {}),
        ('ad_id, n, note\n"a", "1", "x" \nb, "", ""\n', {}),
        ('"ad_id", "n", "note"\na, 1, x\nb, , \n', {}),
        ("a, 1, x\nb, , \n", {}),
        ('"ad_id","n","note"\n"","",""\n"a","1","x"\n" ", "", ""\n"b","",""\n', {}),
        (',,\n"","",""\na,1,x\n , , \n,,,,\nb,,\n"",,""\n', {}),
        ("Ads, by day, March 2026\nnote,n,ad_id\nx,1,a\n,,b\n", {}),
        ("Ads\nFrom,March\nFor,Acme,Ltd\na,b,c,d,e\nnote;n;ad_id\nx;1;a\n;;b\n", {}),
        ('ad_id,n,note\na,1,x\n"Ad ID","N","Note"\nb,,\n', {}),
        ("Year,2026,all\nad_id,n,note\na,1,x\nb,,\n", {"header": "names"}),
        ("Report\none,two,three\na,1,x\nb,,\n", {"header": "skip"}),
        ("Ads, by day, March 2026\nad_id,n,remark\na,1,x\nb,,\n", {"header": "skip"}),
        ("a ,1 , x\nb,, \n", {"trim_spaces": "true"}),
        ("one;two;three\na;1;x\nb;;\n", {"header": "skip"}),
        ("one,two\na,1,x\nb,,\n", {"header": "skip"}),
        ("# made,by,hand\nad_id,n,note\na,1,x\n# it's \"late\nb,,\n", {"allow_comments": "true"}),
        ("a\x011\x01x\nb\x01NULL\x01\n", {"field_delimiter": "\\u0001", "null_literal": "NULL"}),
        ("'a'\t1\tx\nb\t\t''\n", {"field_delimiter": "\\t", "quote_character": "'"}),
        ("ad_id,n,note\na,1,x\nb,,\n".encode("utf-16"), {"charset": "UTF-16"}),
    ],
)
def test_forms_that_mean_the_same(file, content, options, size):
    assert read(file(content, **options), size) == CLEAN


def test_a_record_is_not_taken_for_a_header_or_a_title(file):
    assert len(read(file("a,,\nnote,1,x\nb,2,y\n"))) == 3
    assert read(file("ad_id,1,note\n", header="none")) == [{"ad_id": "ad_id", "n": 1, "note": "note"}]


@pytest.mark.parametrize("seed", range(5))
def test_quoted_line_breaks_survive_any_split_size(file, seed):
    chance = random.Random(seed)
    texts = [
        "".join(chance.choices(["a", ",", '"', "\n", "\r\n", "广", ";"], k=chance.randrange(6))) for _ in range(200)
    ]
    rows = [{"ad_id": texts[n], "n": n, "note": texts[-n]} for n in range(100)]
    content = io.StringIO()
    csv.DictWriter(content, COLUMNS).writerows(rows)
    for size in (1, 37, 500, 1 << 20):
        assert read(file(content.getvalue()), size) == rows


@pytest.mark.parametrize("size", [1, 20, 1000])
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"c,3", "has 2 fields where 3"),
        (b"c,3,x,y", "has 4 fields where 3"),
        (b'c,3,"never closed', "quote"),
        (b'"c"d,3,x', "quote"),
        (b"c,3,x\rd,4,y", "line break"),
        (b"c,3,K\xf6ln", "(?s)not UTF-8.*csv.charset"),
        (b"c,NULL,x", "(?s)n is 'NULL'.*csv.null-literal"),
    ],
)
def test_a_bad_record_spoils_only_itself(file, line, cause, size):
    content = b'ad_id,n,note\na,1,"two\nlines"\n' + line + b'\nb,2,5" screen\nd,4,"x"\n'
    with pytest.raises(UserError, match=cause) as caught:
        read(file(content), size)
    assert caught.value.place.endswith("in.csv:4")
    lenient = file(content, ignore_parse_errors="true")
    kept = {b"c,3": [None], b"c,NULL,x": ["x"]}.get(line, [])
    assert [found["note"] for found in read(lenient, size)] == ["two\nlines", *kept, '5" screen', "x"]
    assert [bad.record.raw for bad in rejected(lenient, size)] == [line]


def test_trace_counts_lines_and_not_records(file):
    decoded = parts(file('title\nad_id,n,note\na,1,"x\ny"\n\nb,2,z\n'), size=8)
    traced = [record for part in decoded for record in part.trace(range(part.rows.num_rows))]
    assert [(record.position[-2:], record.raw) for record in traced] == [(":3", b'a,1,"x\ny"'), (":6", b"b,2,z")]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("ad_id,n,remark\na,1,x\n", {}, "in.csv:1: the header has no column note; it has ad_id, n, remark"),
        ("ad_id,n,note,n\na,1,x,2\n", {}, "more than one column n"),
        ("a,1,x\n", {"header": "names"}, "has no header"),
        ("one,two,three\na,1,x\n", {}, "(?s)in.csv:1: .*'csv.header' = 'skip'"),
        ("a,1,x\n".encode("utf-16"), {"ignore_parse_errors": "true"}, "'csv.charset' = 'UTF-16'"),
        (b"\xff\xff", {"charset": "GBK"}, "not gbk text"),
        (b"PK\x03\x04", {}, "spreadsheet"),
    ],
)
def test_a_file_of_the_wrong_shape_is_explained(file, content, options, message):
    with pytest.raises(UserError, match=message):
        read(file(content, **options))


def test_a_decimal_comma_needs_its_option(file):
    columns = {"ad_id": "STRING", "price": "DECIMAL(6, 2)"}
    with pytest.raises(UserError, match=r"csv.decimal-separator"):
        read(file("a;1,5\nb;2\n", columns))
    with pytest.raises(UserError, match="both ',' and ';' could separate"):
        read(file("a;1,5\n", columns))
    assert read(file("a;1,5\n", columns, decimal_separator=",")) == [{"ad_id": "a", "price": Decimal("1.5")}]
    with pytest.raises(UserError, match="thousands-separator"):
        read(file("a;1.500\n", columns, decimal_separator=","))


def test_rows_and_arrays_use_the_element_delimiter(file):
    columns = {"place": row(city="STRING", zip="INT"), "scores": array("INT")}
    assert read(file('Bonn;1,1;;3\n"",\n', columns)) == [
        {"place": {"city": "Bonn", "zip": 1}, "scores": [1, None, 3]},
        {"place": None, "scores": []},
    ]
    with pytest.raises(UserError, match="does not have the 2 fields"):
        read(file("Bonn,1\n", columns))
    with pytest.raises(UserError, match="CSV has no form for tags"):
        registry.inspect(file("", {"tags": mapping("STRING", "INT")}), "source")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"csv.header": "names", "csv.field-delimiter": "|", "csv.quote-character": "'"},
        {"csv.escape-character": "\\", "csv.allow-comments": "true"},
    ],
)
def test_awkward_text_comes_back_as_written(tmp_path, options):
    texts = ["#1", "a,b|c", "\"'", "\\", '\\"', "x\r\ny", " padded ", "", " ", "\ufeffx"]
    for name, columns in {"one": {"a": "STRING"}, "two": {"a": "STRING", "b": "STRING"}}.items():
        rows = [dict.fromkeys(columns, text) for text in texts]
        declared = table(tmp_path / name, "csv", columns, options)
        write(declared, rows, run_id=name)
        assert read(declared) == rows


def test_a_value_that_would_be_read_back_as_two_is_refused(tmp_path):
    bare = table(tmp_path, "csv", {"a": "STRING"}, {"csv.disable-quote-character": "true"})
    with pytest.raises(UserError, match="quotes are turned off"):
        write(bare, [{"a": "x,y"}])
    with pytest.raises(UserError, match="separates the elements"):
        write(table(tmp_path, "csv", {"a": array("STRING")}), [{"a": ["x;y"]}])


@pytest.mark.parametrize("odd", ["", "a\tb\n", "a\\\\b\n"])
def test_whole_lines_are_read_as_one_column(file, odd):
    lines = ['{"a": "b,c"} ', " 上海 12:30", "Total"]
    content = "line\n" + "\r\n".join(lines) + "\n\nline\n" + odd
    options = {"field_delimiter": "|", "disable_quote_character": "true", "escape_character": "\\", "header": "names"}
    expected = lines + [odd[:-1].replace("\\\\", "\\")] * bool(odd)
    assert [found["line"] for found in read(file(content, {"line": "STRING"}, **options))] == expected
