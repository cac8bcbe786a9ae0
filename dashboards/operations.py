"""Is the deployment healthy, and does it keep up?

A worker counts its own work, so rates add up over workers. A partition's gauges can show on two
workers during a handover, so they take the `max` before any sum.
"""

from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards.panels import Panel, board, figure, graph, lay_out, listing, setting, stack, trouble

JOB = 'job="$job"'


def dashboard() -> Dashboard:
    empty = board(
        "stream-agent-operations",
        "stream-agent: operations",
        "Whether the workers are healthy and keep up with their input.",
    )
    rows = {"Now": _now(), "Traffic": _traffic(), "Speed": _speed(), "Workers": _workers()}
    return lay_out(empty, rows | {"Experiments": _experiments()})


def _metric(name: str) -> str:
    return f"stream_agent_{name}{{{JOB}}}"


def _rate(name: str, by: str = "") -> str:
    return f"sum by ({by}) (rate({_metric(name)}[$__rate_interval]))"


def _each(label: str, name: str) -> str:
    return f"max by ({label}) ({_metric(name)})"


def _quantile(share: float, name: str) -> str:
    return f"histogram_quantile({share}, {_rate(f'{name}_seconds_bucket', 'le')})"


def _quantiles(name: str) -> dict[str, str]:
    return {"median": _quantile(0.5, name), "99th percentile": _quantile(0.99, name)}


def _now() -> list[Panel]:
    firing = f'ALERTS{{{JOB}, alertname=~"StreamAgent.*", alertstate="firing"}}'
    partitions = f"max(max_over_time({_metric('partitions')}[6h]))"
    served = f"sum({_each('partition', 'partition_ready')}) or vector(0)"
    return [
        trouble("Alerts firing", "docs/runbook.md explains each.", f"count({firing}) or vector(0)"),
        trouble(
            "Partitions not served",
            "Without an owner, or still recovering. Their experiments make no decisions.",
            f"{partitions} - ({served})",
        ),
        figure(
            "Workers ready",
            "In the consumer group, with all their partitions recovered.",
            "none",
            f"sum({_metric('ready')}) or vector(0)",
        ),
        figure("Rewards", "Read each second, of any outcome.", "cps", _rate("rewards_total")),
        figure(
            "Experiments",
            "Fixed ones, and those that patterns have made.",
            "short",
            f"sum({_each('partition', 'experiments')})",
        ),
        trouble(
            "Pins and pauses",
            "Where an operator overrules the policy. `stream-agent status` lists them.",
            f"sum({_metric('experiments_pinned')} + {_metric('arms_paused')})",
            color="orange",
        ),
        trouble(
            "Arms down",
            "Arms of split experiments that are plainly failing. Traffic has moved off them.",
            f"sum({_each('experiment, arm', 'arm_down')}) or vector(0)",
            color="orange",
        ).span(12),
        trouble(
            "Experiments set aside",
            "Their policy raised an error. They keep their rewards, but learn nothing meanwhile.",
            f"sum({_each('experiment', 'experiment_set_aside')}) or vector(0)",
        ).span(12),
    ]


def _traffic() -> list[Panel]:
    return [
        stack(
            "Rewards by outcome",
            "Only accepted rewards are learned. Late ones came after their step had settled.",
            "cps",
            {"{{outcome}}": _rate("rewards_total", "outcome")},
        ),
        stack(
            "Decisions by reason",
            "Explore takes a measurement, waiting and exploit play a good arm, pinned obeys a pin.",
            "cps",
            {"{{reason}}": _rate("decisions_total", "reason")},
        ),
        stack(
            "Rejections by cause",
            "Each is in the rejected topic, with the reason in its headers.",
            "cps",
            {"{{cause}}": f"{_rate('rejections_total', 'cause')} > 0"},
        ).no_value("None rejected"),
        stack(
            "Steps settled",
            "Learned had rewards, missing counted as reward.missing, and empty taught nothing.",
            "cps",
            {"{{outcome}}": _rate("steps_settled_total", "outcome")},
        ),
        stack(
            "Events of sources",
            "Mapped ones became rewards, and no `where` took the ignored. The rest were rejected.",
            "cps",
            {"{{topic}} {{outcome}}": _rate("source_events_total", "topic, outcome")},
        ).no_value("No sources"),
        graph(
            "Side effects",
            "Forwarded records came in on another partition than their experiment's, and cost a "
            "second commit. Evicted steps settled early at step.max_open.",
            "cps",
            {
                "records forwarded": _rate("forwarded_total"),
                "rewards clipped": _rate("rewards_clipped_total"),
                "steps evicted": _rate("steps_evicted_total"),
                "requests repeated": _rate("requests_repeated_total"),
            },
        ),
    ]


def _speed() -> list[Panel]:
    return [
        stack(
            "Lag",
            "Input offsets that are not committed yet.",
            "short",
            {"partition {{partition}}": _each("partition", "lag_records")},
        ),
        graph(
            "Decision latency",
            "From the timestamp of a reward or a request to the commit of the decision it set off.",
            "s",
            _quantiles("decision_latency"),
        ).min(0),
        graph(
            "Settle delay",
            "How long the oldest step that is due has waited for earlier input to be read.",
            "s",
            {"{{instance}}": _each("instance", "settle_delay_seconds")},
        ).min(0),
        graph(
            "Commits",
            "Kafka transactions. Under load they grow larger, not more frequent.",
            "cps",
            {"{{instance}}": _rate("commit_duration_seconds_count", "instance")},
        ).span(12),
        graph(
            "Commit time",
            "Mostly the broker's: it rises with replication and slow disks.",
            "s",
            _quantiles("commit_duration"),
        ).span(12),
    ]


def _workers() -> list[Panel]:
    def increase(name: str) -> str:
        return f"increase({_metric(name)}[$__rate_interval])"

    recovery = "recovery_duration_seconds"
    return [
        stack(
            "Partitions by worker",
            "Those that are recovered. A dip in the total is a handover.",
            "none",
            {"{{instance}}": f"sum by (instance) ({_metric('partition_ready')})"},
        ).decimals(0),
        graph(
            "Rebalances and failures",
            "Every worker sees each rebalance, so it counts once. A failure drops a partition, "
            "which is then recovered.",
            "none",
            {
                "rebalances": f"max({increase('rebalances_total')})",
                "partition failures": f"sum({increase('partition_failures_total')})",
            },
        ).decimals(0),
        graph(
            "Recovery time",
            "The mean over each worker's life, from assignment until a partition decides again.",
            "s",
            {"{{instance}}": f"{_metric(f'{recovery}_sum')} / {_metric(f'{recovery}_count')}"},
        ).min(0),
        graph(
            "Memory",
            "Resident memory. It follows the number of experiments, not the traffic.",
            "bytes",
            {"{{instance}}": f"process_resident_memory_bytes{{{JOB}}}"},
        ).min(0),
        graph(
            "CPU",
            "A worker uses one core at most. Near 100%, add workers.",
            "percentunit",
            {"{{instance}}": f"rate(process_cpu_seconds_total{{{JOB}}}[$__rate_interval])"},
        ).min(0),
        graph(
            "Limits",
            "The fullest partition against its cap on experiments, and the fullest experiment "
            "against step.max_open.",
            "percentunit",
            {
                "experiments": f"max({_metric('experiments')} / ignoring (partition) group_left "
                f"{_metric('experiments_limit')})",
                "open steps": f"max({_metric('experiment_open_steps')} / "
                f"{_metric('experiment_open_steps_limit')})",
            },
        )
        .min(0)
        .max(1),
    ]


def _experiments() -> list[Panel]:
    def each(name: str) -> str:
        return _each("experiment", f"experiment_{name}")

    url = (
        "/d/stream-agent-experiment?${datasource:queryparam}&${job:queryparam}"
        "&var-experiment=${__value.text:percentencode}&${__url_time_range}"
    )
    return [
        listing(
            "The best arm of each, and what it earns",
            "Since each began or was reset, in its own units. The gain is for each reward, over "
            "the baseline or an even split.",
            {
                "Best": _each("experiment, arm", "arm_best"),
                "Step": each("step"),
                "Mean reward": f"{each('reward_sum')} / ({each('reward_count')} > 0)",
                "Gain": each("gain"),
                "Late rewards": each("late_rewards_total"),
            },
            hide=["Best"],
        )
        .override_by_name("experiment", [setting("links", [{"title": "Open", "url": url}])])
        .span(20),
        figure(
            "Not listed",
            "Experiments past limits.metric_series. Alerts still see them.",
            "short",
            f"sum({_metric('experiments_left_out')})",
        ).height(8),
    ]
