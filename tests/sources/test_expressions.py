import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_agent.ingest.sources.cel import Program
from stream_agent.ingest.sources.event import Unfit
from stream_agent.ingest.sources.plain import compile_plain

PLAIN = [
    "value",
    "value.a.b",
    "value['a'].b",
    'value.a["b"] == "1"',
    "value.a == 1",
    "value.a != 1.0",
    "value.a==true",
    "value.a != false",
    "value.a.b in ['1', 0, -2.5]",
    "value.a in [true, 'a, b']",
    "value.a<=0",
    "value.a.b > -2.5",
    "value.a < 1 && value.b == true",
    "value.b != '1' && value.a.b >= 1.0 && value.c == 0",
    "'value.a'",
    "-2.5",
]
leaves = st.sampled_from([None, True, False, 0, 1, 0.0, 1.0, -2.5, "1", "", "a, b", "true"])
values = st.recursive(
    leaves,
    lambda inner: st.dictionaries(st.sampled_from("abc"), inner) | st.lists(inner, max_size=2),
    max_leaves=5,
)
nested = values | values.map(lambda v: {"a": v}) | values.map(lambda v: {"a": {"b": v}})
PAIRS = [(compile_plain(text), Program(text)) for text in PLAIN]


def outcome(expression, value):
    try:
        result = expression({"value": value})
    except Unfit as error:
        return type(error)
    return type(result), result


@given(nested)
@settings(max_examples=150, derandomize=True, deadline=None)
def test_the_fast_path_gives_what_the_library_gives(value):
    for text, (plain, program) in zip(PLAIN, PAIRS, strict=True):
        assert outcome(plain, value) == outcome(program, value), text


@pytest.mark.parametrize(
    "text",
    [
        "values.a",
        "value.in",
        "value.a()",
        "value.a == 1 + 1",
        "value.a == 1 && value.b == 2 || value.c == 3",
        "'\\n'",
    ],
)
def test_the_fast_path_leaves_the_rest_to_the_library(text):
    assert compile_plain(text) is None


@pytest.mark.parametrize(
    ("text", "value", "result"),
    [
        ("value.ms / 1000.0", {"ms": 250}, 0.25),
        ("value.ms / 1000.0", {"ms": 250.5}, 0.2505),
        ("value.status / 100 == 2", {"status": 204}, True),
        ("value.ms / 1000", {"ms": 250}, 0.25),
        ("1 - value.a / value.b * 2 > 0.5 ? -value.a % 5 : 0", {"a": 12, "b": 50}, -2),
        ("10 - 4 - (1 + 1) * -2 / 8e-1", {}, 11),
        ("math.round(value.a * 10)", {"a": 2}, 20),
        ("value.a + value.b + '-' + value.a", {"a": "x", "b": "y"}, "xy-x"),
        ("(value.a + value.a).size()", {"a": [1, {"b": None}]}, 4),
        ("(timestamp(value.a) + duration('1h') - timestamp(0)).getHours()", {"a": 3600}, 2),
        ("value.?a.orValue(5)", {"a": None}, 5),
        ("value[?'a-b'].orValue(5)", {"a-b": None}, 5),
        ("!has(value.error) && value.a == null", {"error": None, "a": None}, True),
        ("value.a == null ? 1 : value.?a.orValue(2)", {"a": None}, 1),
        ("value.filter(t, has(t.error)).size()", [{"error": None}, {"error": "x"}], 1),
        ("value.a + 1", {"a": 1, "huge": 10**400, "long": "x" * 10**6}, 2),
        ("value.?a", {"long": "x" * 10**6}, None),
        ("value.a.?b", {"a": None}, None),
        ("value.?a.?b.orValue('none')", {"a": {"b": "x"}}, "x"),
        ("has(value.a.b) ? 1 : 2", {"a": {"c": 0}}, 2),
        ("value.a.size() + value.b[0].c", {"a": "xy", "b": [{"c": 1}]}, 3),
        ("value[value.which]", {"which": "a", "a": 5}, 5),
        ("value . a // it's value.b\n + value.b", {"a": 1, "b": 2}, 3),
        ("'it\\'s ' + value.a + r'\\d' + value.b", {"a": "x", "b": "y"}, "it's x\\dy"),
        ("value.split(' ')[1].upperAscii()", "get web1 200", "WEB1"),
        ("value.endsWith('z')", "a\0z", True),
        ("value.filter(t, t.ok).map(t, t.psp)", [{"ok": True, "psp": "a"}, {"ok": False}], ["a"]),
    ],
)
def test_an_expression_gives_what_its_writer_expects(text, value, result):
    assert Program(text)({"value": value}) == result


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("value.a ==", "column 11"),
        ("vlue.a", "undeclared reference"),
        ("value.a.startswith('x')", "startswith"),
        ("value.a.matches('(')", "regular expression"),
        ("value.replace('', value)", "`replace` is not offered"),
        ("value.a.matches(value.b)", "a pattern in quotes"),
        ("value.a.matches(r'\\pL{400}')", "too much work"),
        ("[value]" + "".join(f".map({v}, [{','.join(v * 99)}])" for v in "abc"), "too much work"),
        ("[value]" + ".map(a, a + a)" * 4, "3 loops"),
    ],
)
def test_a_bad_expression_is_refused_before_any_event(text, complaint):
    with pytest.raises(ValueError, match=complaint):
        Program(text)


def test_no_event_can_make_an_expression_run_long():
    program = Program("value.all(a, value.all(b, a + b >= 0))")
    assert program({"value": list(range(50))}) is True
    with pytest.raises(Unfit, match="too much work"):
        program({"value": list(range(200))})
    deep = []
    for _ in range(100):
        deep = [deep]
    for value in list(range(6000)), ["x" * 100_000], deep:
        with pytest.raises(Unfit, match="reads more than"):
            program({"value": value})


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("value.split('').all(a, value.split('').size() > 0)", "a" * 28_000),
        ("value.split('').exists(a, value.matches('(a|b)*a.{900}c'))", "a" * 28_000),
        ("value.split('').map(a, a)", "a" * 5000),
        ("value.matches('(a|b)*a.{900}c')", "a" * 10**6),
        ("value.contains(value.substring(500000) + 'b')", "a" * 10**6),
        (f"({'+'.join(['value'] * 20)}).split('').size()", "a" * 10**6),
        ("value.all(a, value.all(b, value == value))", list(range(1900))),
    ],
    ids=lambda given: str(given)[:30],
)
def test_work_that_grows_faster_than_the_event_is_refused(text, value):
    with pytest.raises(Unfit, match="too much work"):
        Program(text)({"value": value})


def test_ordinary_work_on_a_large_event_is_done():
    items = [{"sku": f"sku-{n}", "n": n} for n in range(600)]
    assert Program("value.exists(i, i.sku.matches('^sku-59[0-9]$') && i.n + 1 == 600)")(
        {"value": items}
    )
    assert Program("value.split(' ')[1].matches('^b+$')")({"value": "a bb " + "c" * 500_000})


@pytest.mark.parametrize("a", [12, 12.0])
@pytest.mark.parametrize("b", [50, 50.0])
def test_arithmetic_does_not_depend_on_how_a_number_is_spelt(a, b):
    program = Program("[value.a / value.b, value.b % value.a, value.a + 0.5, value.b / 12 == 4]")
    assert program({"value": {"a": a, "b": b}}) == [0.24, 2, 12.5, True]
