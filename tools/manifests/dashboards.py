"""The Grafana dashboards."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from grafana_foundation_sdk.builders import common, dashboard, prometheus, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.common import DataSourceRef, TooltipDisplayMode
from grafana_foundation_sdk.models.dashboard import DashboardCursorSync, VariableRefresh

from tools.manifests.objectives import OBJECTIVES

NAMESPACE_MATCHER, RATE_WINDOW = 'namespace=~"$namespace"', "$__rate_interval"
DATA_SOURCE = DataSourceRef(type_val="prometheus", uid="${source}")


class Graph(NamedTuple):
    title: str
    unit: str
    query: str
    labels: str = ""
    """The comma-separated labels of the legend."""


def _format_selector(metric: str, matchers: str = "") -> str:
    return f"kibitz_{metric}{{$scope{',' * bool(matchers)}{matchers}}}"


def _format_rate(counter: str, labels: str, matchers: str = "") -> str:
    return f"sum by ({labels}) (rate({_format_selector(counter, matchers)}[{RATE_WINDOW}]))"


def _plot_rate(title: str, counter: str, labels: str, unit: str = "ops") -> Graph:
    return Graph(title, unit, _format_rate(counter, labels), labels)


def _plot_nonzero_rate(title: str, counter: str, labels: str) -> Graph:
    return Graph(title, "ops", f"{_format_rate(counter, labels)} > 0", labels)


def _plot_gauge(title: str, unit: str, gauge: str, labels: str, aggregation: str = "max") -> Graph:
    return Graph(title, unit, f"{aggregation} by ({labels}) ({_format_selector(gauge)})", labels)


def _plot_quantile(title: str, quantile: float, histogram: str, labels: str) -> Graph:
    bucket_rates = _format_rate(f"{histogram}_bucket", f"{labels}, le")
    return Graph(title, "s", f"histogram_quantile({quantile}, {bucket_rates}) >= 0", labels)


def _plot_mean(title: str, histogram: str, labels: str) -> Graph:
    query = f"{_format_rate(f'{histogram}_sum', labels)} / ({_format_rate(f'{histogram}_count', labels)} > 0)"
    return Graph(title, "short", query, labels)


def _plot_ratio_to_decisions(title: str, counter: str, matchers: str = "") -> Graph:
    labels = "game, level"
    query = f"{_format_rate(counter, labels, matchers)} / ({_format_rate('decisions_total', labels)} > 0)"
    return Graph(title, "percentunit", query, labels)


def _plot_maximum_by_role(title: str, unit: str, process_query: str) -> Graph:
    roles = f"group by (instance, role) ({_format_selector('ready')})"
    return Graph(
        title, unit, f"max by (role) ({process_query} * on (instance) group_left (role) {roles})", "role"
    )


HEALTH_DASHBOARD_ROWS = {
    "SLOs": [
        Graph(
            f"{objective.description.capitalize()} (at most {objective.format_error_budget()})",
            "percentunit",
            objective.build_error_ratio_query(RATE_WINDOW),
            "namespace",
        )
        for objective in OBJECTIVES
    ],
    "Decisions": [
        _plot_nonzero_rate("Decision rate", "decisions_total", "game, level"),
        _plot_quantile("Decision latency, p50", 0.5, "decision_seconds", "game, level"),
        _plot_quantile("Decision latency, p99", 0.99, "decision_seconds", "game, level"),
        _plot_ratio_to_decisions("Heuristic fallbacks", "decisions_total", 'source="rules"'),
        _plot_ratio_to_decisions("Late decisions", "late_decisions_total"),
        _plot_ratio_to_decisions("Invalid requests per decision", "refusals_total"),
    ],
    "Calls": [
        _plot_nonzero_rate("Call rate", "calls_total", "method, code"),
        _plot_quantile("Call latency, p99", 0.99, "call_seconds", "method"),
        _plot_rate("Shed calls", "shed_total", "cause"),
        _plot_rate("Quota usage", "tenant_work_total", "tenant, quota"),
        _plot_gauge("In-flight limit utilization", "percentunit", "room_taken", "room"),
        _plot_quantile("Queue delay, p99", 0.99, "queue_wait_seconds", "queue"),
    ],
    "Search and inference": [
        _plot_nonzero_rate("Decisions by source", "decisions_total", "source"),
        _plot_mean("Deals or simulations per search", "search_effort", "game"),
        _plot_mean("Requests per batch", "batch_size", "namespace"),
        _plot_mean("Inference batch size", "network_rows", "game, network"),
        _plot_rate("Inference seconds per second", "network_seconds_total", "game, network", unit="short"),
        _plot_rate("Triton calls per second", "triton_calls_total", "result", unit="short"),
        _plot_gauge("Networks that Triton failed to load", "short", "models_not_loaded", "namespace"),
    ],
    "Processes": [
        _plot_gauge("Ready replicas", "short", "ready", "role, version", "sum"),
        _plot_maximum_by_role(
            "Maximum CPU cores per process",
            "short",
            f"rate(process_cpu_seconds_total{{$scope}}[{RATE_WINDOW}])",
        ),
        _plot_maximum_by_role("Maximum memory per process", "bytes", "process_resident_memory_bytes{$scope}"),
        _plot_rate("Background task failures", "routine_failures_total", "routine"),
    ],
}

TRAINING_DASHBOARD_ROWS = {
    "Data": [
        _plot_rate("Consumed messages", "collected_total", "topic"),
        _plot_gauge("Consumer lag", "short", "consumer_lag", "topic"),
        _plot_rate("New dead letters", "dead_letters_total", "topic"),
        _plot_rate("Decision logs", "decision_logs_total", "fate"),
        _plot_gauge("Decision log queue length", "short", "decision_log_queue", "namespace"),
        _plot_rate("Expired games", "expired_games_total", "namespace"),
    ],
    "Models": [
        _plot_gauge("Traffic fraction", "percentunit", "model", "version"),
        Graph(
            "Age of the live model",
            "s",
            f"time() - max by (game) ({_format_selector('model_added_timestamp_seconds')})",
            "game",
        ),
        _plot_gauge(
            "Arena gain of the last candidate, with 95% interval", "short", "arena_gain", "game, bound"
        ),
    ],
    "Training": [
        _plot_gauge("Active trainers", "short", "trainer_active", "game", "sum"),
        _plot_rate("Decisions trained on", "trained_decisions_total", "game"),
        Graph(
            "Candidates per day",
            "short",
            f"sum by (game, outcome) (round(increase({_format_selector('candidates_total')}[1d])))",
            "game, outcome",
        ),
    ],
}


def _build_panel(graph: Graph) -> timeseries.Panel:
    legend_format = " ".join(f"{{{{{label}}}}}" for label in graph.labels.split(", "))
    expression = graph.query.replace("$scope", NAMESPACE_MATCHER)
    query = prometheus.Dataquery().expr(expression).legend_format(legend_format).ref_id("A")
    panel = timeseries.Panel().title(graph.title).unit(graph.unit).datasource(DATA_SOURCE).with_target(query)
    panel.legend(common.VizLegendOptions().show_legend(True))
    panel.tooltip(common.VizTooltipOptions().mode(TooltipDisplayMode.MULTI))
    return panel.axis_soft_min(0).span(8).height(8)


def _build_dashboard(uid: str, title: str, time_range: str, rows: Mapping[str, list[Graph]]) -> Any:
    namespace_variable = dashboard.QueryVariable("namespace").query("label_values(kibitz_ready, namespace)")
    namespace_variable.datasource(DATA_SOURCE).refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
    builder = dashboard.Dashboard(title).uid(uid).tags(["kibitz"]).refresh("30s")
    builder.time(f"now-{time_range}", "now").tooltip(DashboardCursorSync.CROSSHAIR)
    builder.with_variable(dashboard.DatasourceVariable("source").type("prometheus"))
    builder.with_variable(namespace_variable.include_all(True).all_value(".*"))
    for row_title, graphs in rows.items():
        builder.with_row(dashboard.Row(row_title))
        for graph in graphs:
            builder.with_panel(_build_panel(graph))
    return json.loads(JSONEncoder().encode(builder.build()))


def build_dashboards() -> dict[str, Any]:
    """Return each dashboard's JSON model, by UID."""
    return {
        "kibitz-health": _build_dashboard(
            "kibitz-health", "Kibitz: service health", "1h", HEALTH_DASHBOARD_ROWS
        ),
        "kibitz-learning": _build_dashboard(
            "kibitz-learning", "Kibitz: data and training", "24h", TRAINING_DASHBOARD_ROWS
        ),
    }
