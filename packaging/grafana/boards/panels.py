"""The kinds of panel, as Grafana's JSON."""

from dataclasses import dataclass
from typing import Any

from boards.queries import TARGETS, Series, plain_rate, quantile, recent

Json = dict[str, Any]

SOURCE = {"type": "prometheus", "uid": "${datasource}"}
DOTS = "Give a dot's record_id to `sonde events --id` on its instance."


@dataclass
class Panel:
    body: Json
    width: int
    height: int

    @property
    def defaults(self) -> Json:
        defaults: Json = self.body["fieldConfig"]["defaults"]
        return defaults

    def with_exemplars(self) -> "Panel":
        self.body["targets"][-1]["exemplar"] = True
        self.body["description"] += f" {DOTS}"
        return self


Rows = dict[str, list[Panel]]


def _panel(kind: str, title: str, description: str, unit: str, targets: list[Json]) -> Json:
    return {
        "type": kind,
        "title": title,
        "description": description,
        "datasource": SOURCE,
        "fieldConfig": {"defaults": {"unit": unit}, "overrides": []},
        "targets": [
            {"refId": chr(ord("A") + number), "datasource": SOURCE, **target}
            for number, target in enumerate(targets)
        ],
    }


def stat(title: str, description: str, unit: str, query: str, red_from: float | None = None) -> Panel:
    """The query is instant, so that the last figure of a sonde that has died does not stay on show."""
    made = Panel(_panel("stat", title, description, unit, [{"expr": query, "instant": True}]), 4, 3)
    steps: list[Json] = [{"color": "text" if red_from is None else "green", "value": None}]
    if red_from is not None:
        steps.append({"color": "red", "value": red_from})
    made.defaults["thresholds"] = {"mode": "absolute", "steps": steps}
    made.body["options"] = {"graphMode": "none", "reduceOptions": {"calcs": ["last"]}}
    return made


def graph(title: str, description: str, unit: str, queries: dict[str, str]) -> Panel:
    """`queries` maps each legend to its query."""
    targets = [{"expr": query, "legendFormat": legend} for legend, query in queries.items()]
    made = Panel(_panel("timeseries", title, description, unit, targets), 8, 8)
    # A single event is a single point, which a line alone would not show.
    made.defaults.update(min=0, custom={"fillOpacity": 10, "showPoints": "always", "pointSize": 3})
    made.body["options"] = {"tooltip": {"mode": "multi", "sort": "desc"}}
    return made


def quantiles(title: str, description: str, series: Series) -> Panel:
    return graph(title, description, "s", {f"p{p}": quantile(p / 100, series) for p in (50, 90, 99)})


def heat_map(title: str, series: Series) -> Panel:
    query = f"{recent(series.buckets(), 'le')} or on () {recent(series)}"
    target = {"expr": query, "format": "heatmap", "legendFormat": "{{le}}"}
    body = _panel("heatmap", title, "The events in each bucket, in a moving window.", "short", [target])
    body["maxDataPoints"] = 100
    body["options"] = {
        "calculate": False,
        "color": {"mode": "scheme", "scheme": "Oranges", "steps": 64},
        "yAxis": {"unit": "s"},
    }
    return Panel(body, 8, 8)


def table(title: str, description: str, unit: str, column: str, query: str) -> Panel:
    """Has a column for each label, with the host's first, and the largest value at the top."""
    body = _panel("table", title, description, "none", [{"expr": query, "format": "table", "instant": True}])
    body["fieldConfig"]["overrides"] = [
        {"matcher": {"id": "byType", "options": "number"}, "properties": [{"id": "unit", "value": unit}]}
    ]
    columns = {
        "excludeByName": {"Time": True},
        "indexByName": {"instance": 0},
        "renameByName": {"Value": column},
    }
    body["transformations"] = [{"id": "organize", "options": columns}]
    body["options"] = {"sortBy": [{"displayName": column, "desc": True}]}
    return Panel(body, 12, 9)


def trust(*matchers: str) -> list[Panel]:
    """Says whether the rest of a dashboard can be believed. `matchers` choose the sets."""
    running, lost = Series("sonde_probe_set_up", matchers), Series("sonde_events_lost_total", matchers)
    return [
        stat("Hosts down", "sonde cannot be scraped there.", "short", f"sum(1 - {TARGETS})", 1),
        stat("Sets down", "Enabled, but not running: ask `sonde doctor`.", "short", f"sum(1 - {running})", 1),
        stat("Events lost", "Events that sonde could not count.", "ops", plain_rate(lost), 0.001),
    ]
