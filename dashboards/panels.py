"""What both dashboards are built from."""

from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import TypeAlias, TypeVar

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

DATASOURCE = styles.DataSourceRef(type_val="prometheus", uid="${datasource}")

Panel: TypeAlias = timeseries.Panel | stat.Panel | table.Panel
Queries: TypeAlias = Mapping[str, str]
"""PromQL, by the legend of its results."""

PanelT = TypeVar("PanelT", timeseries.Panel, stat.Panel, table.Panel)


def board(uid: str, title: str, description: str) -> dashboard.Dashboard:
    """An empty dashboard, with the choice of a data source and of a deployment."""
    others = dashboard.DashboardLink("stream-agent").type(model.DashboardLinkType.DASHBOARDS)
    return (
        dashboard.Dashboard(title)
        .uid(uid)
        .description(description)
        .tags(["stream-agent"])
        .time("now-1h", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(others.tags(["stream-agent"]).include_vars(True).keep_time(True))
        .with_variable(
            dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
        )
        .with_variable(choice("job", "Deployment", "stream_agent_build_info"))
    )


def choice(label: str, title: str, selector: str) -> dashboard.QueryVariable:
    """A variable that offers a label's values."""
    return (
        dashboard.QueryVariable(label)
        .label(title)
        .datasource(DATASOURCE)
        .query(f"label_values({selector}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
    )


def lay_out(empty: dashboard.Dashboard, rows: Mapping[str, Sequence[Panel]]) -> model.Dashboard:
    """Number the rows and panels, which the SDK leaves undone, and build."""
    for place, (title, panels) in enumerate(rows.items(), start=1):
        empty.with_row(dashboard.Row(title).id(100 * place))
        for number, panel in enumerate(panels, start=100 * place + 1):
            empty.with_panel(panel.id(number))
    built = empty.build()
    # The SDK's default would fold them into a menu.
    for control in [*(built.links or ()), *(built.annotations.list_val or ())]:
        control.placement = None
    return built


def graph(title: str, description: str, unit: str, queries: Queries) -> timeseries.Panel:
    legend = common.VizLegendOptions().show_legend(True).placement(styles.LegendPlacement.BOTTOM)
    tooltip = common.VizTooltipOptions().mode(styles.TooltipDisplayMode.MULTI)
    panel = (
        timeseries.Panel()
        .legend(legend.display_mode(styles.LegendDisplayMode.LIST))
        .tooltip(tooltip.sort(styles.SortOrder.DESCENDING))
        .show_points(styles.VisibilityMode.NEVER)
        .targets([query.range() for query in _targets(queries)])
    )
    return _titled(panel, title, description).unit(unit).span(8).height(8)


def stack(title: str, description: str, unit: str, queries: Queries) -> timeseries.Panel:
    """Parts of a whole."""
    stacking = common.StackingConfig().mode(styles.StackingMode.NORMAL)
    return graph(title, description, unit, queries).stacking(stacking).fill_opacity(50).min(0)


def band(title: str, description: str, middle: str, low: str, high: str) -> timeseries.Panel:
    """An estimate in the user's units, with its interval shaded."""
    blue = dashboard.FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color("blue")
    no_line = setting("custom.lineWidth", 0)
    shade = [setting("custom.fillBelowTo", "low"), setting("custom.fillOpacity", 20)]
    return (
        graph(title, description, "none", {"estimate": middle, "low": low, "high": high})
        .color_scheme(blue)
        .override_by_name("low", [no_line])
        .override_by_name("high", [no_line, *shade])
    )


def figure(title: str, description: str, unit: str, query: str) -> stat.Panel:
    """One number, as it is now."""
    return _stat(title, description, {title: query}).unit(unit)


def trouble(title: str, description: str, query: str, color: str = "red") -> stat.Panel:
    """A count that should be 0."""
    steps = [model.Threshold(color="green"), model.Threshold(value=1, color=color)]
    return (
        figure(title, description, "none", query)
        .color_mode(styles.BigValueColorMode.BACKGROUND)
        .thresholds(dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps))
    )


def words(title: str, description: str, label: str, query: str, otherwise: str) -> stat.Panel:
    """Shows a label of each result. Grafana would leave the panel blank if there were none."""
    stand_in = f'label_replace(vector(1), "{label}", "{otherwise}", "", "")'
    queries = {f"{{{{{label}}}}}": f"{query} or on () {stand_in}"}
    return _stat(title, description, queries).text_mode(styles.BigValueTextMode.NAME)


def listing(
    title: str, description: str, queries: Queries, hide: Sequence[str] = ()
) -> table.Panel:
    """A column for each query, joined on their labels. The columns to `hide` give labels only."""
    columns = dict(zip(queries, (f"Value #{letter}" for letter in ascii_uppercase), strict=False))
    organize = {
        "excludeByName": dict.fromkeys(["Time", *(columns[name] for name in hide)], True),
        "renameByName": {column: name for name, column in columns.items()},
    }
    panel = (
        table.Panel()
        .targets([query.instant().format(PromQueryFormat.TABLE) for query in _targets(queries)])
        .with_transformation(model.DataTransformerConfig(id_val="merge", options={}))
        .with_transformation(model.DataTransformerConfig(id_val="organize", options=organize))
    )
    return _titled(panel, title, description).unit("none").span(24).height(8)


def setting(key: str, value: object) -> model.DynamicConfigValue:
    return model.DynamicConfigValue(id_val=key, value=value)


def _stat(title: str, description: str, queries: Queries) -> stat.Panel:
    panel = (
        stat.Panel()
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .color_mode(styles.BigValueColorMode.NONE)
        .graph_mode(styles.BigValueGraphMode.NONE)
        .targets([query.instant() for query in _targets(queries)])
    )
    return _titled(panel, title, description).unit("none").span(4).height(4)


def _titled(panel: PanelT, title: str, description: str) -> PanelT:
    return panel.title(title).description(description).datasource(DATASOURCE)


def _targets(queries: Queries) -> list[prometheus.Dataquery]:
    return [
        prometheus.Dataquery()
        .ref_id(letter)
        .datasource(DATASOURCE)
        .expr(expr)
        .legend_format(legend)
        for letter, (legend, expr) in zip(ascii_uppercase, queries.items(), strict=False)
    ]
