"""The Prometheus alerts. Each has a section in docs/runbook.md."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from tools.manifests.objectives import OBJECTIVES, Objective

NAMESPACE_MATCHER = 'namespace=~".*"'  # the chart replaces it with the release's namespace

Rule = dict[str, Any]


class BurnRateThreshold(NamedTuple):
    """Exceeded when both windows consume the error budget more than `burn_rate` times as fast as allowed."""

    burn_rate: float
    long_window: str
    short_window: str


FAST_BURN_THRESHOLDS = (BurnRateThreshold(14.4, "1h", "5m"), BurnRateThreshold(6, "6h", "30m"))
SLOW_BURN_THRESHOLDS = (BurnRateThreshold(3, "1d", "2h"), BurnRateThreshold(1, "3d", "6h"))


def _build_alert(
    name: str, severity: str, pending_duration: str, query: str, summary: str, runbook_section: str = ""
) -> Rule:
    runbook_link = f"docs/runbook.md#kibitz{(runbook_section or name).lower()}"
    return {
        "alert": f"Kibitz{name}",
        "expr": query.replace("$scope", NAMESPACE_MATCHER),
        "for": pending_duration,
        "labels": {"severity": severity},
        "annotations": {"summary": summary, "runbook": runbook_link},
    }


def _build_burn_rate_query(objective: Objective, thresholds: Iterable[BurnRateThreshold]) -> str:
    def build_condition(window: str, burn_rate: float) -> str:
        return f"{objective.build_error_ratio_query(window)} > {burn_rate * objective.error_budget:.4g}"

    return "\nor\n".join(
        f"({build_condition(long_window, burn_rate)}\nand {build_condition(short_window, burn_rate)})"
        for burn_rate, long_window, short_window in thresholds
    )


def _build_burn_rate_alerts(objective: Objective) -> list[Rule]:
    name, violation = objective.name, f"{objective.format_error_budget()} of {objective.description}"
    return [
        _build_alert(
            name,
            "critical",
            "0s",
            _build_burn_rate_query(objective, FAST_BURN_THRESHOLDS),
            f"Fast error budget burn: far more than {violation}.",
        ),
        _build_alert(
            f"{name}Lasting",
            "warning",
            "1h",
            _build_burn_rate_query(objective, SLOW_BURN_THRESHOLDS),
            f"Slow error budget burn: for hours, more than {violation}.",
            runbook_section=name,
        ),
    ]


_CAUSE_ALERTS = [
    _build_alert(
        "Down",
        "critical",
        "2m",
        'max by (namespace, role) (max_over_time(kibitz_ready{$scope,role!="trainer"}[1d]))'
        " unless max by (namespace, role) (kibitz_ready{$scope}) == 1",
        "No {{ $labels.role }} replica is ready.",
    ),
    _build_alert(
        "Unseen", "critical", "10m", "absent(kibitz_ready{$scope})", "Prometheus has no Kibitz metrics."
    ),
    _build_alert(
        "CollectorBehind",
        "warning",
        "15m",
        'max by (namespace) (kibitz_consumer_lag{$scope,topic="games"}) > 10000',
        "The consumer lag of the games topic exceeds 10,000 messages.",
    ),
    _build_alert(
        "DeadLetters",
        "warning",
        "15m",
        'max by (namespace) (kibitz_consumer_lag{$scope,topic="dead-letters"}) > 0',
        "Dead letters are waiting to be replayed or discarded.",
    ),
    _build_alert(
        "LogsDropped",
        "warning",
        "5m",
        'sum by (namespace) (rate(kibitz_decision_logs_total{$scope,fate="dropped"}[5m])) > 0',
        "Decision logs are being dropped.",
    ),
    _build_alert(
        "ModelNotLoaded",
        "warning",
        "10m",
        "max by (namespace) (kibitz_models_not_loaded{$scope}) > 0",
        "Triton failed to load a model.",
    ),
    _build_alert(
        "LocalFallbacks",
        "warning",
        "5m",
        'sum by (namespace) (rate(kibitz_triton_calls_total{$scope,result="fallback"}[2m]))'
        " > 0.1 * sum by (namespace) (rate(kibitz_triton_calls_total{$scope}[2m]))",
        "Triton is failing or slow, so search runs its networks in process.",
    ),
    _build_alert(
        "RoutineFailing",
        "warning",
        "10m",
        "sum by (namespace, routine) (rate(kibitz_routine_failures_total{$scope}[2m])) > 0",
        "A background task keeps failing: {{ $labels.routine }}.",
    ),
    _build_alert(
        "NoTrainer",
        "warning",
        "30m",
        "max by (namespace, game) (max_over_time(kibitz_trainer_active{$scope}[1d]))"
        " unless max by (namespace, game) (kibitz_trainer_active{$scope}) == 1",
        "No trainer holds the lease for {{ $labels.game }}.",
    ),
]


def build_rule_file() -> dict[str, Any]:
    """Return the content of the Prometheus rule file."""
    slo_alerts = [alert for objective in OBJECTIVES for alert in _build_burn_rate_alerts(objective)]
    groups = [{"name": "kibitz-objectives", "rules": slo_alerts}, {"name": "kibitz", "rules": _CAUSE_ALERTS}]
    return {"groups": groups}
