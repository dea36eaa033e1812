"""What the planner relies on, what users are told, and the limits."""

import re
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from expressions.harness import AWKWARD, Table, parse, sql_type
from ray import cloudpickle
from sqlglot import ParseError

from shardjoin.plan.core import java_regex
from shardjoin.plan.core.errors import Place, UserError
from shardjoin.plan.core.types import BIGINT, BOOLEAN, INT, INTERVAL, MAX_DEPTH, STRING, TIMESTAMP, SqlType
from shardjoin.plan.expressions.binder import UserFunction, aggregate_type, assign, cast, interval_ms
from shardjoin.plan.expressions.functions import RULES
from shardjoin.plan.expressions.kernels import evaluate
from shardjoin.plan.expressions.row_errors import RowError
from shardjoin.plan.expressions.tree import Call, Column, Literal, spell

PLACE = Place("job.sql", 1)
COUNTS = Table({"x": ("INT", [6, 6, None, 6]), "n": ("INT", [0, 3, 0, None]), "s": ("STRING", ["1", "x", None, "4"])})


def test_between_and_intervals_have_the_shape_of_join_bounds():
    ts, ts2 = Column("ts", TIMESTAMP), Column("ts2", TIMESTAMP)
    earlier = Call("+", (ts, Literal(-90_000, INTERVAL)), TIMESTAMP)
    assert AWKWARD.bind("ts2 BETWEEN ts - INTERVAL '30' SECOND * 3 AND ts") == Call(
        "AND", (Call(">=", (ts2, earlier), BOOLEAN), Call("<=", (ts2, ts), BOOLEAN)), BOOLEAN
    )


def test_constants_fold_and_keys_get_one_type():
    assert spell(AWKWARD.bind("i = n + (1 + 2)")) == "=(CAST(i) BIGINT, +(n, 3) BIGINT) BOOLEAN"


def test_a_cast_that_only_changes_nullability_keeps_the_column():
    column = Column("ts", SqlType("TIMESTAMP", 3, nullable=False))
    assert cast(column, TIMESTAMP, "UTC", PLACE) is column


@pytest.mark.parametrize(
    ("sql", "ms"),
    [
        ("'0.5' SECOND", 500),
        ("'1' DAY(3)", 86_400_000),
        ("'1:30' MINUTE TO SECOND", 90_000),
        ("-'2' MINUTES", -120_000),
    ],
)
def test_interval_lengths(sql, ms):
    assert interval_ms(parse(f"INTERVAL {sql}"), PLACE) == ms


def test_a_month_has_no_length():
    with pytest.raises(UserError, match="weeks, days or less"):
        interval_ms(parse("INTERVAL '1' MONTH"), PLACE)


@pytest.mark.parametrize(
    ("function", "argument", "result"),
    [
        ("count", "STRING", "BIGINT"),
        ("sum", "INT", "INT"),
        ("sum", "DECIMAL(6, 2)", "DECIMAL(38, 2)"),
        ("avg", "BIGINT", "BIGINT"),
        ("avg", "DECIMAL(6, 2)", "DECIMAL(38, 6)"),
        ("max", "TIMESTAMP(3)", "TIMESTAMP(3)"),
    ],
)
def test_aggregates_have_flinks_types(function, argument, result):
    assert aggregate_type(function, sql_type(argument), PLACE) == sql_type(result)


# The columns that Flink 2.3 lets INSERT INTO fill from each type.
ASSIGNABLE = {
    "INT": ["INT", "BIGINT", "DECIMAL(4, 1)", "FLOAT", "DOUBLE"],
    "BIGINT": ["BIGINT", "DECIMAL(4, 1)", "FLOAT", "DOUBLE"],
    "DECIMAL(4, 1)": ["DECIMAL(4, 1)", "FLOAT", "DOUBLE"],
    "FLOAT": ["DECIMAL(4, 1)", "FLOAT", "DOUBLE"],
    "DOUBLE": ["DECIMAL(4, 1)", "DOUBLE"],
    "STRING": ["STRING"],
    "DATE": ["DATE"],
    "TIMESTAMP(6)": ["DATE", "TIMESTAMP(6)", "TIMESTAMP_LTZ(3)"],
    "TIMESTAMP_LTZ(3)": ["TIMESTAMP(6)", "TIMESTAMP_LTZ(3)"],
}


@pytest.mark.parametrize("source", ASSIGNABLE)
def test_insert_converts_what_flink_converts(source):
    value = Column("x", sql_type(source))
    for target in ASSIGNABLE:
        if target in ASSIGNABLE[source]:
            assert assign(value, sql_type(target), "UTC", PLACE).type == sql_type(target)
        else:
            with pytest.raises(UserError, match="Add CAST"):
                assign(value, sql_type(target), "UTC", PLACE)


@pytest.mark.parametrize(
    ("sql", "values"),
    [
        ("CASE WHEN n = 0 THEN 0 ELSE x / n END", [0, 2, 0, None]),
        ("CASE WHEN n = 0 THEN 0 WHEN x / n = 2 THEN 1 END", [0, 1, 0, None]),
        ("CASE WHEN n < 0 THEN 1 / 0 ELSE 5 END", [5, 5, 5, 5]),
        ("IF(IS_DIGIT(s), CAST(s AS INT), -1)", [1, -1, -1, 4]),
        ("COALESCE(NULLIF(n, 3), x / n)", [0, 2, 0, None]),
        ("n <> 0 AND x / n = 2", [False, True, False, None]),
        ("n = 0 OR x / n = 3", [True, False, True, None]),
    ],
)
def test_guards_keep_rows_from_failing(sql, values):
    assert COUNTS.compute(sql) == values


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("1 +\nx / n", "job.sql:2: cannot compute 6 / 0: division by zero.\nTo get NULL instead, divide by NULLIF"),
        ("n * 2147483647", "job.sql:1: cannot compute 3 * 2147483647: the result does not fit INT."),
        ("1.0 / n", "cannot compute 1.0 / 0: division by zero."),
        ("LPAD(s, x * 1000000, '0')", "longer than 100,000 characters"),
        ("CAST(s AS INT)", "job.sql:1: cannot cast 'x' to INT."),
        ("CAST(ARRAY[s] AS ARRAY<INT>)", "cannot cast 'x' to INT."),
        ("CAST(x AS TIMESTAMP(3))", "Use TO_TIMESTAMP_LTZ"),
        ("SUBSTRNG(s, 1)", "the function SUBSTRNG is not supported.\nThe closest known function is SUBSTRING."),
        ("LENGTH(s)", "CHAR_LENGTH"),
        ("RAND_INTEGER(0)", "an INT above 0"),
        ("RAND_INTEGER(n)", "the bound is not an INT above 0"),
        ("UPPER(x)", "UPPER cannot take (INT).\nIt takes STRING. Use CAST"),
        ("UPPER(DISTINCT s)", "DISTINCT belongs to an aggregate"),
        ("UPPER(s) FILTER (WHERE x > 0)", "FILTER belongs to an aggregate"),
        ("s ILIKE 'a'", "ILIKE is not supported"),
        ("s.name", "STRING has no field name"),
        ("CAST(x AS TEXT)", "the type TEXT is not supported"),
        ("CAST(x AS DECIMAL(39, 2))", "p from 1 to 38"),
        ("CAST(ARRAY[s] AS ARRAY<CHAR(2)>)", "length of CHAR"),
        ("DATE_FORMAT(s, 'yyyy-QQ')", "QQ is not supported"),
        ("TO_DATE(s, 'YYYY-MM-dd')", "Write yyyy for the year"),
        ("DATE_FORMAT(NOW(), 'XXX')", "use FROM_UNIXTIME"),
        ("PARSE_JSON(s)", "PARSE_JSON is not supported, since it needs the type VARIANT"),
        ("ELEMENT(ARRAY[x, n])", "more than one element"),
        ("MAP['a', x] < MAP['a', n]", "Maps have no order"),
        ("CONVERT_TZ(s, 'UTC', 'Mars')", "there is no time zone 'Mars'"),
        ("JSON_VALUE(s, '$.a' WITH ARRAY WRAPPER)", "no clause WRAPPER"),
    ],
)
def test_messages(sql, message):
    with pytest.raises(UserError) as caught:
        COUNTS.compute(sql)
    assert message in str(caught.value)


def test_a_bad_pattern_is_refused_before_any_row():
    with pytest.raises(UserError, match=r"a \( without its"):
        COUNTS.bind("REGEXP(s, '(?<=a)b(')")


@pytest.mark.parametrize("sql", ["x::INT", "x << 1", "x DIV 2", "x <=> n", 's = "a"', "CAST(x AS INT FORMAT 'a')"])
def test_other_dialects_do_not_parse(sql):
    with pytest.raises(ParseError):
        parse(sql)


def test_long_chains_and_lists_work():
    numbers = range(3, 3000)
    assert COUNTS.compute(" OR ".join(f"n = {number}" for number in numbers)) == [False, True, False, None]
    assert COUNTS.compute(" AND ".join(f"n <> {number}" for number in numbers)) == [True, False, True, None]
    assert COUNTS.compute(f"n IN ({', '.join(f'{number}.0' for number in numbers)})") == [False, True, False, None]
    assert COUNTS.compute(" || ".join(["s"] * 3000))[0] == "1" * 3000
    assert COUNTS.compute(f"CASE n {' '.join(f'WHEN {n} THEN {-n}' for n in numbers)} END")[1] == -3


@pytest.mark.parametrize("form", ["({})", "ABS({})", "{} + 0", "- {}", "CASE WHEN n > 0 THEN {} ELSE x / 1 END"])
def test_nesting_works_up_to_the_limit_and_is_refused_past_it(form):
    def nested(depth):
        sql = "x"
        for _ in range(depth):
            sql = form.format(sql)
        return sql

    expression = cloudpickle.loads(cloudpickle.dumps(COUNTS.bind(nested(MAX_DEPTH - 2))))
    assert evaluate(expression, COUNTS.rows).to_pylist() == [6, 6, None, 6]
    with pytest.raises((ParseError, UserError), match="nested more than 64"):
        COUNTS.bind(nested(2000))


def test_a_short_text_cannot_stand_for_a_huge_tree():
    with pytest.raises(UserError, match="more than 100,000 terms"):
        COUNTS.bind("NULLIF(" * 40 + "x" + ", 1)" * 40)


def with_function(function, arguments=(BIGINT,), result=INT):
    return Table(COUNTS.columns, user_functions={"MINE": UserFunction("mine", function, arguments, result)})


def test_a_users_function_gets_typed_arrays_and_travels():
    table = with_function(lambda values: pc.add(values, values.type.bit_width))
    expression = cloudpickle.loads(cloudpickle.dumps(table.bind("mine(x)")))
    assert evaluate(expression, table.rows).to_pylist() == [70, 70, None, 70]
    assert spell(expression) == "mine(CAST(x) BIGINT, mine) INT"


def test_a_users_function_sees_only_the_rows_that_its_guard_lets_through():
    table = with_function(lambda values: [str(12 // value) for value in values.to_pylist()], None, STRING)
    assert table.compute("CASE WHEN n > 0 THEN mine(n) END") == [None, "4", None, None]


@pytest.mark.parametrize(
    ("function", "sql", "message"),
    [
        (lambda values: values[:1], "mine(x)", "gave 1 values for 4 rows"),
        (lambda values: values.cast(pa.string()), "mine(x)", "gave string values that do not fit INT"),
        (lambda values: pc.divide(values, 4.0), "mine(x)", "gave double values that do not fit INT"),
        (lambda values: {}["key"], "mine(x)", "failed: KeyError"),
        (lambda values: values, "mine(s)", r"mine cannot take \(STRING\)"),
    ],
)
def test_a_users_mistake_has_a_place(function, sql, message):
    with pytest.raises(UserError, match=f"job.sql:1: .*{message}"):
        with_function(function).compute(sql)


def test_actors_do_not_import_the_parser():
    code = "import sys, shardjoin.plan.expressions.kernels; print('sqlglot' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_the_manual_lists_just_the_functions_that_there_are():
    manual = (Path(__file__).parents[3] / "docs/functions.md").read_text()
    table = manual.partition("| Kind | Names |")[2].partition("\n\n")[0]
    listed = {word for code in re.findall("`(.*?)`", table) for word in re.findall(r"[A-Z][A-Z_0-9]*", code)}
    syntax = {"BETWEEN", "SYMMETRIC", "UNKNOWN", "TO", "ESCAPE", "CAST", "TRY_CAST"}
    of_the_planner = {"IS_FINAL", "CURRENT_DATABASE"}
    known = {word for name in RULES for word in re.findall(r"[A-Z][A-Z_0-9]*", name)} - {"ITEM"}  # written a[1]
    assert listed == known | syntax | of_the_planner


def test_a_regular_expression_that_explodes_stops_the_job_until_it_is_possessive(monkeypatch):
    monkeypatch.setattr(java_regex, "LIMIT_S", 0.2)
    table = Table({"s": ("STRING", ["a" * 200 + "!b"])})
    with pytest.raises(UserError, match=r"has taken over 0\.2 s on the text 'aaa.*\n.*possessive") as caught:
        table.compute("REGEXP(s, '^(a|aa)+(?=b)')")
    assert not isinstance(caught.value, RowError)
    monkeypatch.undo()
    assert table.compute("REGEXP(s, '^(a|aa)++(?=b)')") == [False]
