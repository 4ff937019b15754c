"""Runs `promtool test rules` on the metrics of a healthy system, and of a system with each fault."""

import pytest
import yaml

from tests.support.processes import run_command
from tools.local_cluster import fetch
from tools.manifests.files import CHART_DIRECTORY

RULES_PATH = CHART_DIRECTORY / "files/alerts.yaml"
ALERTS = {
    rule["alert"]: rule
    for group in yaml.safe_load(RULES_PATH.read_text())["groups"]
    for rule in group["rules"]
}

# One sample per minute, in promtool's notation.
INCREASING, ALWAYS_ZERO, ALWAYS_ONE = "0+1000x200", "0x200", "1x200"
FAILED_CALLS = 'calls_total{method="Decide",code="INTERNAL"}'
FALLBACKS = 'decisions_total{level="expert",source="rules"}'
LATE_DECISIONS = 'late_decisions_total{level="expert"}'
SHED_CALLS = 'shed_total{instance="a",cause="overload"}'
HEALTHY_SERIES = {
    'ready{instance="a",role="gateway"}': ALWAYS_ONE,
    'ready{instance="b",role="search"}': ALWAYS_ONE,
    'ready{instance="c",role="search"}': "1x10 stale",
    'calls_total{method="Decide",code="OK"}': INCREASING,
    'decisions_total{level="expert",source="search"}': INCREASING,
    FAILED_CALLS: "0+0.5x200",
    SHED_CALLS: ALWAYS_ZERO,
    FALLBACKS: "0+5x200",
    LATE_DECISIONS: "0+5x200",
    'consumer_lag{topic="games"}': "500x200",
    'consumer_lag{topic="dead-letters"}': ALWAYS_ZERO,
    'decision_logs_total{fate="dropped"}': "0x10 50x189",
    'routine_failures_total{routine="expiring"}': "0x10 3x189",
    'models_not_loaded{instance="d"}': ALWAYS_ZERO,
    'triton_calls_total{result="ok"}': INCREASING,
    'triton_calls_total{result="fallback"}': "0+5x200",
    'trainer_active{game="go",instance="e"}': "1x10 0x189",
    'trainer_active{game="go",instance="f"}': "0x11 1x188",
    # These count against no SLO.
    'calls_total{method="Decide",code="INVALID_ARGUMENT"}': "0+10x200",
    'calls_total{method="Think",code="UNAVAILABLE"}': INCREASING,
    'shed_total{instance="a",cause="quota"}': INCREASING,
    'shed_total{instance="b",cause="overload"}': INCREASING,
    'late_decisions_total{level="review"}': INCREASING,
}
ABSENT_SERIES = dict.fromkeys(HEALTHY_SERIES)

# The alert, the changed series, the minutes at which it is inactive, a minute at which it fires, its labels.
FAULT_CASES = [
    ("Errors", {FAILED_CALLS: "0x60 0+200x20 4000x100"}, (61, 150), 70, {}),
    ("Errors", {SHED_CALLS: "0x60 0+200x100"}, (60,), 70, {}),
    ("ErrorsLasting", {FAILED_CALLS: "0+4x200"}, (30,), 90, {}),
    ("Fallbacks", {FALLBACKS: "0x60 0+1000x20 20000x100"}, (61, 150), 75, {}),
    ("FallbacksLasting", {FALLBACKS: "0+20x200"}, (30,), 90, {}),
    ("LateMoves", {LATE_DECISIONS: "0x60 0+900x20 18000x100"}, (61, 150), 75, {}),
    ("LateMovesLasting", {LATE_DECISIONS: "0+20x200"}, (30,), 90, {}),
    ("Down", {'ready{instance="b",role="search"}': "1x20 stale"}, (22,), 24, {"role": "search"}),
    ("Down", {'ready{instance="a",role="gateway"}': "1x20 0x9 1x9"}, (22, 35), 24, {"role": "gateway"}),
    ("Unseen", ABSENT_SERIES, (5,), 11, {"namespace": None}),
    ("CollectorBehind", {'consumer_lag{topic="games"}': "0+1000x200"}, (20,), 30, {}),
    ("DeadLetters", {'consumer_lag{topic="dead-letters"}': "0x10 1x30 0x9"}, (20, 45), 30, {}),
    ("LogsDropped", {'decision_logs_total{fate="dropped"}': "0+10x30"}, (3, 50), 10, {}),
    ("ModelNotLoaded", {'models_not_loaded{instance="d"}': ALWAYS_ONE}, (5,), 11, {}),
    ("LocalFallbacks", {'triton_calls_total{result="fallback"}': "0x10 0+500x30"}, (14, 50), 20, {}),
    (
        "RoutineFailing",
        {'routine_failures_total{routine="expiring"}': INCREASING},
        (5,),
        15,
        {"routine": "expiring"},
    ),
    ("NoTrainer", {'trainer_active{game="go",instance="f"}': ALWAYS_ZERO}, (30,), 45, {"game": "go"}),
]


def run_rule_test(directory, rules_path, series, expectations):
    """Assert, for each (alert name, minute, firing alerts) in `expectations`, that `series` produce them."""
    input_series = [
        {"series": "kibitz_" + name.replace("{", '{namespace="n",'), "values": values}
        for name, values in series.items()
        if values
    ]
    cases = [
        {"alertname": name, "eval_time": f"{minute}m", "exp_alerts": firing_alerts}
        for name, minute, firing_alerts in expectations
    ]
    tests = [{"interval": "1m", "input_series": input_series, "alert_rule_test": cases}]
    (directory / "test.yaml").write_text(yaml.safe_dump({"rule_files": [str(rules_path)], "tests": tests}))
    run_command(fetch.find_executable("promtool"), "test", "rules", directory / "test.yaml")


def test_every_alert_has_a_fault_case():
    assert {f"Kibitz{name}" for name, *_ in FAULT_CASES} == ALERTS.keys()


def test_no_alert_fires_on_a_healthy_system(tmp_path):
    expectations = [(name, minute, []) for name in ALERTS for minute in (5, 14, 20, 60, 190)]
    run_rule_test(tmp_path, RULES_PATH, HEALTHY_SERIES, expectations)


@pytest.mark.parametrize(
    ("name", "changed_series", "inactive_minutes", "firing_minute", "labels"), FAULT_CASES
)
def test_fault_fires_its_alert(tmp_path, name, changed_series, inactive_minutes, firing_minute, labels):
    rule = ALERTS[f"Kibitz{name}"]
    labels = {label: value for label, value in ({"namespace": "n"} | labels).items() if value}
    summary = rule["annotations"]["summary"]
    for label, value in labels.items():
        summary = summary.replace(f"{{{{ $labels.{label} }}}}", value)
    expected_alert = {
        "exp_labels": labels | rule["labels"],
        "exp_annotations": rule["annotations"] | {"summary": summary},
    }
    expectations = [(rule["alert"], minute, []) for minute in inactive_minutes]
    expectations.append((rule["alert"], firing_minute, [expected_alert]))
    rules_path = tmp_path / "rules.yaml"  # only this rule, as promtool evaluates every rule at every minute
    rules_path.write_text(yaml.safe_dump({"groups": [{"name": "test", "rules": [rule]}]}))
    run_rule_test(tmp_path, rules_path, HEALTHY_SERIES | changed_series, expectations)
