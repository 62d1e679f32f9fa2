"""Writes the dashboards' JSON. Run it after a change: python deploy/grafana/generate.py"""

from pathlib import Path
from typing import Any

from grafana_foundation_sdk.builders import (
    bargauge,
    common,
    dashboard,
    piechart,
    prometheus,
    table,
    timeseries,
)
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models import dashboard as schema
from grafana_foundation_sdk.models.piechart import PieChartLabels
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

FOLDER = Path(__file__).parent / "dashboards"
SOURCE = schema.DataSourceRef(type_val="prometheus", uid="${datasource}")
BOARD = 'instance=~"$instance"'
MODEL = f'{BOARD}, model=~"$model"'
STAGE, LAYER = "convlet_stage_duration_seconds", "convlet_layer_duration_seconds"
INFERENCE = f'{MODEL}, stage="inference"'
NOW, SHOWN = "$__rate_interval", "$__range"


def rate(metric: str, by: str = "", where: str = MODEL, window: str = NOW) -> str:
    return f"sum by ({by}) (rate({metric}{{{where}}}[{window}]))"


def mean(histogram: str, by: str, where: str = MODEL, window: str = NOW) -> str:
    total, count = (rate(f"{histogram}_{part}", by, where, window) for part in ("sum", "count"))
    return f"{total} / ({count} > 0)"


def quantile(share: float, histogram: str, by: str) -> str:
    return f"histogram_quantile({share}, {rate(f'{histogram}_bucket', f'{by}, le')})"


def panel(kind: Any, title: str, unit: str, *queries: prometheus.Dataquery) -> Any:
    named = [query.ref_id(letter) for letter, query in zip("ABCD", queries, strict=False)]
    return kind.Panel().title(title).unit(unit).datasource(SOURCE).targets(named).height(8).span(8)


def over_time(title: str, unit: str, series: dict[str, str]) -> Any:
    """`series` maps each legend to its query."""
    queries = (prometheus.Dataquery().expr(q).legend_format(name) for name, q in series.items())
    legend = common.VizLegendOptions().show_legend(True)
    return panel(timeseries, title, unit, *queries).min(0).fill_opacity(10).legend(legend)


def stacked(title: str, unit: str, series: dict[str, str]) -> Any:
    stacking = common.StackingConfig().mode(style.StackingMode.NORMAL)
    return over_time(title, unit, series).stacking(stacking).fill_opacity(50)


def summary(kind: Any, title: str, legend: str, query: str) -> Any:
    """One time for each series, over the whole range that is shown."""
    target = prometheus.Dataquery().expr(query).legend_format(legend).instant()
    last = common.ReduceDataOptions().calcs(["lastNotNull"])
    return panel(kind, title, "s", target).reduce_options(last)


def bars(title: str, legend: str, query: str) -> Any:
    blue = dashboard.FieldColor().mode(schema.FieldColorModeId.FIXED).fixed_color("blue")
    bare = summary(bargauge, title, legend, f"sort_desc({query})").min(0).color_scheme(blue)
    return bare.orientation(style.VizOrientation.HORIZONTAL)


def share(title: str, label: str) -> Any:
    query = rate(f"{LAYER}_sum", label, window=SHOWN)
    pie = summary(piechart, title, "{{" + label + "}}", f"sort_desc({query})").span(6).height(12)
    return pie.display_labels([PieChartLabels.NAME, PieChartLabels.PERCENT])


def overview() -> dict[str, list[Any]]:
    requests, latency = "convlet_requests_total", "convlet_request_duration_seconds"
    answered = rate(requests)

    def failing(statuses: str) -> str:
        failed = rate(requests, where=f'{MODEL}, status=~"{statuses}"')
        return f"({failed} or 0 * {answered}) / ({answered} > 0)"

    def gauge(name: str, by: str = "instance", join: str = "sum") -> str:
        return f"{join} by ({by}) (convlet_{name}{{{BOARD}}})"

    errors = {"server (5xx)": failing("5.."), "client (4xx)": failing("4..")}
    quantiles = {
        f"{{{{model}}}} p{percent}": quantile(percent / 100, latency, "model")
        for percent in (50, 90, 99)
    }
    workers = {
        "{{instance}} busy": gauge("workers_busy"),
        "{{instance}} pool": gauge("workers"),
        "{{instance}} replaced": f"increase(convlet_worker_restarts_total{{{BOARD}}}[{NOW}])",
    }
    memory = {
        "{{instance}} {{process}}": gauge("memory_bytes", "instance, process"),
        "{{instance}} uploads": gauge("queue_bytes"),
    }
    heat = {"{{instance}} {{type}}": gauge("temperature_celsius", "instance, type", "max")}
    clocks = {
        "{{instance}} cpu {{cpu}}": gauge("cpu_frequency_hertz", "instance, cpu"),
        "{{instance}} highest": gauge("cpu_max_frequency_hertz", join="max"),
    }
    power = {"{{instance}}": gauge("undervoltage")}
    no_sensor = "The system has no such sensor"
    scores = {
        "{{model}} mean": mean("convlet_top_score", "model"),
        "{{model}} lowest tenth": quantile(0.1, "convlet_top_score", "model"),
    }
    unsure, seen = (
        rate("convlet_top_score_bucket", "model", f'{MODEL}, le="{bound}"')
        for bound in (0.5, "+Inf")
    )
    blank = f"{rate('convlet_blank_images_total', 'model')} / ({seen} > 0)"
    classes = {"{{model}} {{label}}": rate("convlet_predictions_total", "model, label")}
    return {
        "Requests": [
            stacked("Rate", "reqps", {"{{model}} {{status}}": rate(requests, "model, status")}),
            over_time("Errors", "percentunit", errors).axis_soft_max(0.01),
            over_time("Latency", "s", quantiles),
        ],
        "Predictions": [
            over_time("Top score", "percentunit", scores).max(1).span(6),
            over_time(
                "Top score under 50%", "percentunit", {"{{model}}": f"{unsure} / ({seen} > 0)"}
            ).span(6),
            stacked("Top class", "cps", classes)
            .no_value("Only for models of up to 100 classes")
            .span(6),
            over_time("Blank images", "percentunit", {"{{model}}": blank}).max(1).span(6),
        ],
        "Where the time goes": [
            stacked("Stages, mean", "s", {"{{stage}}": mean(STAGE, "stage")}),
            over_time("Stages, p99", "s", {"{{stage}}": quantile(0.99, STAGE, "stage")}),
            over_time("Queue", "short", {"{{instance}}": gauge("queue_depth")}),
        ],
        "Machines": [
            over_time("Workers", "short", workers).span(6),
            over_time("Memory", "bytes", memory).span(6),
            over_time("Temperature", "celsius", heat).span(4).no_value(no_sensor),
            over_time("Clock asked for", "hertz", clocks).span(4).no_value(no_sensor),
            over_time("Undervoltage", "bool_yes_no", power).span(4).no_value(no_sensor),
        ],
        "Watch": watch(),
    }


def watch() -> list[Any]:
    """Of every `convlet watch` that is scraped. The dashboard's variables choose among servers."""
    states = {"{{sensor}}: {{state}}": "convlet_watch_sensor_state"}
    up = {"{{camera}}": "convlet_watch_camera_up", "broker": "convlet_watch_mqtt_connected"}
    regions = {"{{result}}": rate("convlet_watch_regions_total", "result", where="")}
    inboxes = {"{{model}}": "convlet_watch_inbox_photos"}
    panels = [
        stacked("Sensors' states", "none", states),
        over_time("Cameras and broker up", "bool_yes_no", up),
        stacked("Regions", "cps", regions),
        over_time("Photos to label", "short", inboxes),
    ]
    return [each.span(6).no_value("Only with convlet watch") for each in panels]


def layers() -> dict[str, list[Any]]:
    slowest = f"topk(15, {mean(LAYER, 'model, layer, algorithm', window=SHOWN)})"
    images = rate(f"{STAGE}_count", where=INFERENCE)
    by_algorithm = f"{rate(f'{LAYER}_sum', 'algorithm')} / scalar({images} > 0)"
    whole = mean(STAGE, "model, instance", INFERENCE, SHOWN)
    kernels = f"{whole} * on (instance) group_left (isa) convlet_build_info{{{BOARD}}}"

    each = mean(LAYER, "model, instance, layer", window=SHOWN)
    columns = f'label_join({each}, "where", " on ", "model", "instance")'
    target = prometheus.Dataquery().expr(columns).instant().format(PromQueryFormat.TABLE)
    pivot = schema.DataTransformerConfig(
        id_val="groupingToMatrix",
        options={"rowField": "layer", "columnField": "where", "valueField": "Value"},
    )
    return {
        "Time for each image": [
            bars("Slowest layers", "{{model}} {{layer}} ({{algorithm}})", slowest)
            .span(12)
            .height(12),
            share("Share by operator", "op"),
            share("Share by algorithm", "algorithm"),
            stacked("By algorithm, over time", "s", {"{{algorithm}}": by_algorithm}).span(24),
        ],
        "One model or board beside another": [
            bars("Inference", "{{model}} on {{instance}} ({{isa}})", kernels).height(12),
            panel(table, "Each layer", "s", target).with_transformation(pivot).span(16).height(12),
        ],
    }


def choice(label: str, series: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(label)
        .datasource(SOURCE)
        .query(f"label_values({series}, {label})")
        .refresh(schema.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .multi(True)
        .include_all(True)
        .all_value(".*")
        .current(schema.VariableOption(text="All", value="$__all"))
    )


def render(name: str, rows: dict[str, list[Any]]) -> str:
    others = dashboard.DashboardLink("Convlet").type(schema.DashboardLinkType.DASHBOARDS)
    board = (
        dashboard.Dashboard(f"Convlet {name}")
        .uid(f"convlet-{name}")
        .tags(["convlet"])
        .link(others.tags(["convlet"]).include_vars(True).keep_time(True))
        .time("now-30m", "now")
        .refresh("30s")
        .tooltip(schema.DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("datasource").type("prometheus"))
        .with_variable(choice("instance", "convlet_workers"))
        .with_variable(choice("model", f"convlet_model_ready{{{BOARD}}}"))
    )
    for title, panels in rows.items():
        board.with_row(dashboard.Row(title))
        for each in panels:
            board.with_panel(each)
    built = board.build()
    for number, item in enumerate(built.panels or [], 1):
        item.id_val = number
    return JSONEncoder(sort_keys=True, indent=1).encode(built) + "\n"


def files() -> dict[Path, str]:
    return {
        FOLDER / f"{rows.__name__}.json": render(rows.__name__, rows())
        for rows in (overview, layers)
    }


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
