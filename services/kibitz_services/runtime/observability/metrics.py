"""The Prometheus metrics. No label value comes from a caller's input."""

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics

disable_created_metrics()  # type: ignore[no-untyped-call]

_DURATION_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.015, 0.02, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_COUNT_BUCKETS = tuple(2**power for power in range(13))

READY = Gauge("kibitz_ready", "1 while a process is ready for calls.", ["role", "version"])
CALLS = Counter("kibitz_calls", "Calls, by their gRPC status.", ["method", "transport", "code"])
CALL_SECONDS = Histogram(
    "kibitz_call_seconds", "Call latency.", ["method", "transport"], buckets=_DURATION_BUCKETS
)
CALLS_IN_PROGRESS = Gauge("kibitz_calls_in_progress", "Calls in flight.", ["transport"])
SHED_CALLS = Counter("kibitz_shed", "Calls rejected with RESOURCE_EXHAUSTED.", ["cause"])
DROPPED_CONNECTIONS = Counter("kibitz_dropped_connections", "HTTP connections closed at a limit.", ["cause"])
IN_FLIGHT_UTILIZATION = Gauge("kibitz_room_taken", "Fraction of the in-flight limit in use.", ["room"])
QUEUE_WAIT_SECONDS = Histogram(
    "kibitz_queue_wait_seconds", "Time spent in a queue.", ["queue"], buckets=_DURATION_BUCKETS
)
QUOTA_USAGE = Counter("kibitz_tenant_work", "Quota units used by a tenant.", ["tenant", "quota"])
PERIODIC_TASK_FAILURES = Counter("kibitz_routine_failures", "Failed runs of a periodic task.", ["routine"])

DECISIONS = Counter("kibitz_decisions", "Decisions returned, by source.", ["game", "level", "source"])
DECISION_SECONDS = Histogram(
    "kibitz_decision_seconds", "Decision latency.", ["game", "level"], buckets=_DURATION_BUCKETS
)
LATE_DECISIONS = Counter(
    "kibitz_late_decisions", "Decisions returned after their deadline.", ["game", "level"]
)
INVALID_REQUESTS = Counter("kibitz_refusals", "Invalid Decide requests.", ["game", "level"])
BATCH_SIZE = Histogram("kibitz_batch_size", "Requests in a BatchDecide.", buckets=_COUNT_BUCKETS[:9])
SEARCH_EFFORT = Histogram(
    "kibitz_search_effort", "Deals or simulations searched.", ["game"], buckets=_COUNT_BUCKETS
)
INFERENCE_BATCH_SIZE = Histogram(
    "kibitz_network_rows", "Positions per inference call.", ["game", "network"], buckets=_COUNT_BUCKETS
)
INFERENCE_SECONDS = Counter("kibitz_network_seconds", "Time spent in inference calls.", ["game", "network"])
TRITON_CALLS = Counter("kibitz_triton_calls", "Inference calls of the networks on Triton.", ["result"])

MODEL_TRAFFIC_FRACTION = Gauge(
    "kibitz_model", "Fraction of the games routed to a model.", ["game", "version"]
)
MODEL_ADDED_TIMESTAMP = Gauge(
    "kibitz_model_added_timestamp_seconds", "When the live model was registered.", ["game"]
)
MODELS_NOT_LOADED = Gauge("kibitz_models_not_loaded", "Networks that Triton has failed to load.")

DECISION_LOGS = Counter("kibitz_decision_logs", "Logs that were written, dropped or expired.", ["fate"])
DECISION_LOG_QUEUE_LENGTH = Gauge("kibitz_decision_log_queue", "Logs waiting to be written.")
COLLECTED_MESSAGES = Counter("kibitz_collected", "Kafka messages read and committed.", ["topic"])
CONSUMER_LAG = Gauge("kibitz_consumer_lag", "Kafka messages that no collector has committed.", ["topic"])
DEAD_LETTERS = Counter("kibitz_dead_letters", "Messages stored as dead letters.", ["topic"])
EXPIRED_GAMES = Counter("kibitz_expired_games", "Games erased at the end of their retention.")

TRAINER_ACTIVE = Gauge("kibitz_trainer_active", "1 on the trainer that holds a game's lease.", ["game"])
TRAINED_DECISIONS = Counter("kibitz_trained_decisions", "Decisions used for training.", ["game"])
EVALUATED_CANDIDATES = Counter("kibitz_candidates", "Candidates evaluated.", ["game", "outcome"])
ARENA_GAIN = Gauge(
    "kibitz_arena_gain",
    "The last candidate's gain over the live model, with its 95% interval.",
    ["game", "bound"],
)

for _cause in ("overload", "review", "quota"):
    SHED_CALLS.labels(_cause)
