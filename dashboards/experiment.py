"""What does one experiment play, what has it learned, and what does that earn?

Its counts are part of its state, and move with it to the next worker. A sum of `rate` over workers
would count a stretch twice if it came back, so a change is the difference between two moments.
"""

from grafana_foundation_sdk.builders.dashboard import AnnotationQuery, IntervalVariable
from grafana_foundation_sdk.models.common import LineInterpolation
from grafana_foundation_sdk.models.dashboard import Dashboard, VariableOption

from dashboards.panels import (
    DATASOURCE,
    Panel,
    band,
    board,
    choice,
    figure,
    graph,
    lay_out,
    listing,
    stack,
    words,
)

EXPERIMENT = 'job="$job", experiment="$experiment"'

_WINDOWS = ["1m", "5m", "15m", "1h", "6h", "1d"]
_ARMS_ONLY = "For named arms"
_PARAMETERS_ONLY = "For parameters"


def dashboard() -> Dashboard:
    windows = [VariableOption(text=w, value=w, selected=w == _WINDOWS[0]) for w in _WINDOWS]
    empty = (
        board(
            "stream-agent-experiment",
            "stream-agent: experiment",
            "What one experiment plays, what it has learned, and what that earns.",
        )
        .with_variable(
            choice("experiment", "Experiment", 'stream_agent_experiment_info{job="$job"}')
        )
        .with_variable(
            choice("arm", "Intervals of", f"stream_agent_arm_pulls_total{{{EXPERIMENT}}}")
            .multi(True)
            .include_all(True)
            .current(VariableOption(text="All", value="$__all"))
        )
        .with_variable(
            choice("metric", "Metrics", f"stream_agent_metric_mean{{{EXPERIMENT}}}")
            .multi(True)
            .include_all(True)
            .current(VariableOption(text="All", value="$__all"))
        )
        .with_variable(
            IntervalVariable("window")
            .label("Window")
            .description("Shares and recent rewards are over this time. Let it hold many steps.")
            .values(",".join(_WINDOWS))
            .options(windows)
            .current(windows[0])
        )
        .annotation(_orders("Pins", "Pinned to {{arm}}", "experiment_pin", "orange"))
        .annotation(_orders("Pauses", "Paused {{arm}}", "arm_pause", "purple"))
        .annotation(
            _stretch("Outages", "{{arm}} is down", f"{_value('arm_down', 'arm')} > 0", "red")
        )
    )
    return lay_out(
        empty,
        {
            "Now": _now(),
            "Split traffic": _split(),
            "Metrics and limits": _metrics(),
            "Earnings": _earnings(),
            "Arms": _arms(),
            "Intervals": _intervals(),
            "Parameters": _parameters(),
            "Upkeep": _upkeep(),
        },
    )


def _value(name: str, by: str = "", where: str = "", offset: str = "") -> str:
    """From whichever worker has the experiment. For a moment in a handover, two do."""
    return f"max by ({by}) (stream_agent_{name}{{{EXPERIMENT}{where}}}{offset})"


def _change(name: str, by: str = "") -> str:
    return f"({_value(name, by)} - {_value(name, by, offset=' offset $window')})"


def _share_of_steps(name: str, by: str) -> str:
    """A reset sends the counts back, which leaves a gap of one window."""
    steps = f"sum({_change('experiment_decisions_total', 'reason')})"
    return f"({_change(name, by)} >= 0) / on () group_left () ({steps} > 0)"


def _traffic_share() -> str:
    """A split step's `arm` is only one draw, so there the rewards tell where traffic went."""
    rewards = f"({_change('experiment_reward_count')} > 0)"
    of_rewards = f"({_change('arm_rewards_total', 'arm')} >= 0) / on () group_left () {rewards}"
    of_steps = _share_of_steps("arm_decisions_total", "arm")
    return f"{of_rewards} or ({of_steps} unless on () {_value('experiment_rollout')})"


def _mean_reward() -> str:
    return f"{_value('experiment_reward_sum')} / ({_value('experiment_reward_count')} > 0)"


def _stretch(name: str, title: str, query: str, color: str) -> AnnotationQuery:
    """Shades the time for which the query has a result."""
    return (
        AnnotationQuery()
        .name(name)
        .datasource(DATASOURCE)
        .icon_color(color)
        .expr(query)
        .step("15s")
        .title_format(title)
    )


def _orders(name: str, title: str, metric: str, color: str) -> AnnotationQuery:
    in_force = _value(f"{metric}_start_timestamp_seconds", "arm, by, why")
    return _stretch(name, title, in_force, color).text_format("{{why}}").tag_keys("by")


def _now() -> list[Panel]:
    last_reward = _value("experiment_last_reward_timestamp_seconds")
    panels = [
        words(
            "Policy",
            "The policy and its goal.",
            "policy",
            f"label_join({_value('experiment_info', 'policy, goal')}, "
            '"policy", ", to ", "policy", "goal")',
            "No data",
        ),
        words(
            "Playing",
            "The arm of the newest decision.",
            "arm",
            _value("arm_playing", "arm"),
            "See Parameters",
        ),
        words(
            "Best so far",
            "The arm with the best estimate. It may yet change.",
            "arm",
            _value("arm_best", "arm"),
            "See Parameters",
        ),
        words(
            "Verdict",
            "The winner, once the evidence names one. The tracker policy never does.",
            "arm",
            _value("arm_winner", "arm"),
            "No winner",
        ),
        words(
            "Ahead",
            "The arm that has been better than all others so far. Its lead may not last.",
            "arm",
            _value("arm_ahead", "arm"),
            "None clearly",
        ),
        words(
            "Alarms",
            "Why some figures are withheld. The runbook says what to do.",
            "cause",
            _value("experiment_alarm", "cause"),
            "None",
        ),
        figure("Step", "The newest step.", "locale", _value("experiment_step")),
        figure(
            "Since the last reward",
            "Late and repeated rewards count too.",
            "s",
            f"time() - ({last_reward} > 0)",
        ).no_value("None yet"),
    ]
    return [panel.span(24 // len(panels)) for panel in panels]


def _split() -> list[Panel]:
    panels = [
        stack(
            "Weights",
            "Each arm's share of traffic, with the rollout, pins, pauses and guards applied. It is "
            "read at each scrape, so Traffic share is the better record of a short outage.",
            "percentunit",
            {"{{arm}}": _value("arm_weight", "arm")},
        )
        .max(1)
        .span(12),
        graph(
            "Reward now",
            "What the policy expects of each arm at this moment. The weights follow it.",
            "none",
            {"{{arm}}": _value("arm_current", "arm")},
        ).span(12),
        graph(
            "Rollout",
            "The share of traffic that the policy steers. At 0 it only watches.",
            "percentunit",
            {"rollout": _value("experiment_rollout")},
        )
        .min(0)
        .max(1)
        .line_interpolation(LineInterpolation.STEP_AFTER)
        .span(12),
        band(
            "Gain at full rollout",
            "What each reward since the start would have gained over the baseline, had the policy "
            "steered all traffic. In shadow mode this is the figure to watch.",
            *(_value(f"experiment_projected_gain{end}") for end in ("", "_low", "_high")),
        )
        .axis_soft_min(0)
        .span(12),
    ]
    return [panel.no_value("For the split policy") for panel in panels]


def _metrics() -> list[Panel]:
    def of(name: str, by: str = "metric") -> str:
        return _value(name, by, where=', metric=~"$metric"')

    def share(part: str, whole: str, by: str) -> str:
        return f"{_value(part, by)} / ({_value(whole, by)} != 0)"

    panels = [
        graph(
            "Budgets used",
            "In the present period, or in the last whole second or minute.",
            "percentunit",
            {"{{budget}}": share("budget_spent", "budget_most", "budget")},
        ).min(0),
        graph(
            "Constraints",
            "The recent value of each, as a share of its limit.",
            "percentunit",
            {"{{constraint}}": share("constraint_value", "constraint_limit", "constraint")},
        ),
        graph(
            "What binds",
            "1 while the limit holds the weights back from what would earn more.",
            "none",
            {
                "{{" + kind + "}}": _value(f"{kind}_binds", kind)
                for kind in ("budget", "constraint")
            },
        )
        .min(0)
        .max(1)
        .line_interpolation(LineInterpolation.STEP_AFTER),
        graph(
            "$metric",
            "In its own units: over recent traffic, and since the start beside the baseline.",
            "none",
            {
                "recent": of("metric_recent"),
                "since the start": of("metric_mean"),
                "baseline": of("metric_baseline"),
                "{{arm}} alone": of("arm_metric_mean", "arm"),
            },
        )
        .repeat("metric")
        .repeat_direction("h")
        .max_per_row(3)
        .span(24),
    ]
    return [panel.no_value("None is configured") for panel in panels]


def _earnings() -> list[Panel]:
    total, count = (_change(f"experiment_reward_{part}") for part in ("sum", "count"))
    return [
        graph(
            "Mean reward",
            "Of the accepted rewards, in the experiment's own units.",
            "none",
            {"last $window": f"{total} / ({count} > 0)", "since the start": _mean_reward()},
        ),
        band(
            "Gain",
            "For each reward since the start, in its units; above 0 is better, whatever the goal. "
            "With split it is measured against the baseline, and for parameters against their "
            "start. Otherwise it is estimated against an even split, and "
            "has a line only while the band is clear of 0.",
            *(_value(f"experiment_gain{end}") for end in ("", "_low", "_high")),
        )
        .axis_soft_min(0)
        .no_value("Not known yet"),
        stack(
            "Steps by reason",
            "Waiting is the share that plays the best known arm between measurements.",
            "percentunit",
            {"{{reason}}": _share_of_steps("experiment_decisions_total", "reason")},
        ).max(1),
    ]


def _arms() -> list[Panel]:
    columns = {
        "Decisions": "arm_decisions_total",
        "Pulls": "arm_pulls_total",
        "Effective samples": "arm_effective_samples",
        "Low": "arm_mean_low",
        "Mean": "arm_mean",
        "High": "arm_mean_high",
    }
    panels: list[Panel] = [
        stack(
            "Traffic share",
            "Each arm's share of the steps, or with split of the rewards. Of very many arms, only "
            "the most played are shown.",
            "percentunit",
            {"{{arm}}": _traffic_share()},
        ).max(1),
        graph(
            "Means",
            "The policy's estimate of each arm's reward, in the experiment's own units.",
            "none",
            {"{{arm}}": _value("arm_mean", "arm")},
        ),
        graph(
            "Effective sample size",
            "How many independent rewards would tell as much. Streaks put it below the pulls.",
            "short",
            {"{{arm}}": _value("arm_effective_samples", "arm")},
        ),
        listing(
            "Standings",
            "Pulls are the steps that the policy has learned from.",
            {column: _value(name, "arm") for column, name in columns.items()},
        ),
    ]
    return [panel.no_value(_ARMS_ONLY) for panel in panels[:-1]] + panels[-1:]


def _intervals() -> list[Panel]:
    ends = (_value(f"arm_mean{end}", where=', arm=~"$arm"') for end in ("", "_low", "_high"))
    panel = band("$arm", "The arm's mean reward, between its bounds.", *ends)
    return [panel.repeat("arm").repeat_direction("h").max_per_row(4).span(24).no_value(_ARMS_ONLY)]


def _parameters() -> list[Panel]:
    settings = {
        "{{parameter}} tried": _value("setting_playing", "parameter"),
        "{{parameter}} best": _value("setting_best", "parameter"),
    }
    tree = {"nodes": _value("tree_nodes"), "depth": _value("tree_depth")}
    panels = [
        graph(
            "Setting tried, and the best so far",
            "As of each scrape, so short trials can be missed. The decisions topic has them all.",
            "none",
            settings,
        ).span(16),
        graph("Tree size", "It deepens as the search narrows.", "none", tree).min(0).decimals(0),
    ]
    return [
        panel.line_interpolation(LineInterpolation.STEP_AFTER).no_value(_PARAMETERS_ONLY)
        for panel in panels
    ]


def _upkeep() -> list[Panel]:
    late, accepted = _change("experiment_late_rewards_total"), _change("experiment_reward_count")
    return [
        graph(
            "Late rewards",
            "The share that came after their step had settled, and were not learned.",
            "percentunit",
            {"late": f"({late} >= 0) / ({late} + {accepted} > 0)"},
        )
        .min(0)
        .span(6),
        graph(
            "Open steps",
            "Steps that still take rewards. At step.max_open the oldest settles early.",
            "short",
            {"open": _value("experiment_open_steps")},
        )
        .min(0)
        .span(6),
        graph(
            "State size",
            "The snapshot: the policy, the open steps and the remembered reward ids.",
            "bytes",
            {"state": _value("experiment_state_bytes")},
        )
        .min(0)
        .span(6),
        graph(
            "Epoch",
            "At the end of each, remix-ucb drops the arms that trail.",
            "none",
            {"epoch": _value("experiment_epoch")},
        )
        .decimals(0)
        .no_value("For remix-ucb")
        .span(6),
    ]
