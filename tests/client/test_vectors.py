"""Python and the Java example draw the same arm for the same key, as the shared vectors say."""

import json
import os
from collections import Counter
from pathlib import Path

import pytest

from stream_agent.client.api import _for_key
from stream_agent.client.published import from_record
from stream_agent.client.rewards import split_value
from stream_agent.local.artifacts import classpath
from stream_agent.protocol.draw import among, draw, draw_for_key, luck_of
from tests.client.support import decision
from tests.support.programs import program, run

ROOT = Path(__file__).parents[2]
DRAWS = json.loads((ROOT / "docs/schemas/draw-vectors.json").read_bytes())
CONTEXTS = json.loads((ROOT / "docs/schemas/context-vectors.json").read_bytes())


def test_python_gives_the_vectors():
    for case in DRAWS["hashes"]:
        documented = ((int(case["xxh64"], 16) >> 12) + 0.5) / 2**52
        assert luck_of(case["experiment"], case["key"], case["arm"]) == case["luck"] == documented
    for case in DRAWS["draws"]:
        weights = among(case["weights"], case["eligible"] or case["weights"])
        drawn = draw_for_key(weights, case["experiment"], case["key"])
        assert (drawn or (None, None)) == (case["arm"], case["probability"])


def test_keys_move_only_to_the_arm_that_gains_and_no_more_than_must():
    before, after = {"a": 0.5, "b": 0.3, "c": 0.2}, {"a": 0.45, "b": 0.27, "c": 0.28}

    pairs = [[draw_for_key(w, "e", str(key))[0] for w in (before, after)] for key in range(20_000)]

    moves = Counter(new for old, new in pairs if old != new)
    assert moves == {"c": pytest.approx(0.08 * 20_000, rel=0.1)}


def test_an_arm_with_no_weight_is_not_drawn_at_either_end():
    weights = {"first": 0.0, "a": 0.1, "b": 0.2, "last": 0.0}

    assert (draw(weights, 0.0)[0], draw(weights, 1 - 2**-53)[0]) == ("a", "b")
    assert draw({"first": 0.0}, 0.5) is None


@pytest.fixture(scope="module")
def java(tmp_path_factory):
    classes, jars = tmp_path_factory.mktemp("classes"), classpath()
    sources = *ROOT.glob("examples/java/*.java"), Path(__file__).with_name("PlayCases.java")
    quick = "-XX:TieredStopAtLevel=1"
    run(program("javac"), f"-J{quick}", "-proc:none", "-cp", jars, "-d", classes, *sources)
    command = program("java"), quick, "-cp", f"{jars}{os.pathsep}{classes}", "PlayCases"
    return lambda cases: json.loads(run(*command, input=json.dumps(cases), encoding="utf-8"))


def play_in_python(case):
    published = from_record(json.dumps(case["decision"]).encode())
    is_overdue = published.seconds is not None
    eligible = None if case["eligible"] is None else tuple(case["eligible"])
    played = published.play(None, case["key"], eligible, case.get("context"), is_overdue)
    return played and _for_key(played, case["key"])


@pytest.mark.slow
def test_java_plays_and_reports_what_python_does(java):
    cases = [
        case | {"decision": decision(case["experiment"], 1, "a", weights=case["weights"])}
        for case in DRAWS["draws"]
    ]
    for number, case in enumerate(CONTEXTS["cases"]):
        model = CONTEXTS["models"][case["model"]]
        published = decision("e", 1, "a", weights=dict.fromkeys(model["arms"], 0.1), model=model)
        cases.append(case | {"decision": published, "key": str(number)})
    probe = {"arm": {"limit": 44}, "share": 0.3, "since": 17}
    for published in (
        decision("e", 18, {"limit": 40}, probe=probe),
        decision("e", 18, {"limit": 40}, probe=probe, seconds=1),
        decision("e", 18, "dead", best="good", seconds=1),
        decision("e", 18, "dead", best="good", seconds=1, reason="pinned"),
    ):
        cases += [{"decision": published, "key": f"host-{n}", "eligible": None} for n in range(20)]

    for case, result in zip(cases, java(cases), strict=True):
        if "probabilities" in case:
            expected = pytest.approx(case["probabilities"], abs=CONTEXTS["tolerance"])
            assert result["probabilities"] == expected, case["name"]
        ours, theirs = play_in_python(case), result.get("played")
        assert (ours is None) == (theirs is None)
        if ours is not None:
            assert theirs["arm"] == ours.arm
            assert theirs["probability"] == pytest.approx(ours.probability, abs=1e-12)
            assert (theirs["report"] is not None) == ours.is_of_step
        if ours is not None and ours.weights:
            fields = json.loads(split_value(ours, 1.0, None)).keys() - {"experiment", "reward"}
            assert theirs["report"].keys() == fields
            assert theirs["report"]["bucket"] == ours.bucket


def ranked_case(case):
    published = decision("gateway", 1, "a", **DRAWS["decisions"][case["decision"]])
    return {"key": "", "eligible": None, "fallback": False} | case | {"decision": published}


@pytest.mark.parametrize("case", DRAWS["chances"], ids=lambda case: case["name"])
def test_python_draws_by_the_chances_of_the_vectors(case):
    published = from_record(json.dumps(ranked_case(case)["decision"]).encode())
    asked = tuple(case["eligible"]), case["context"], False, int(case["fallback"])

    drawn = [published.play(lambda n=n: (n + 0.5) / 1000, None, *asked) for n in range(1000)]

    stated = {each.arm: each.probability for each in drawn if each}
    assert stated == pytest.approx(case["chances"], abs=DRAWS["tolerance"])
    shares = {arm: n / 1000 for arm, n in Counter(each.arm for each in drawn if each).items()}
    assert shares == pytest.approx(case["chances"], abs=0.0011)


def test_python_gives_a_key_the_fallbacks_of_the_vectors():
    for case in DRAWS["ranked"]:
        published = from_record(json.dumps(ranked_case(case)["decision"]).encode())
        for place, arm in enumerate(case["arms"]):
            left = tuple(sorted(case["arms"][place:]))
            assert published.play(None, case["key"], left, None, False, place).arm == arm


@pytest.mark.slow
def test_java_gives_the_chances_and_the_fallbacks_of_the_vectors(java):
    cases = [ranked_case(case) for case in DRAWS["chances"] + DRAWS["ranked"]]

    for case, result in zip(cases, java(cases), strict=True):
        if "chances" in case:
            assert result["chances"] == pytest.approx(case["chances"], abs=DRAWS["tolerance"])
        else:
            assert [each["arm"] for each in result["ranked"]] == case["arms"]
