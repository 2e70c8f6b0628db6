"""What the dashboards share: their variables, the links between them, and the grid."""

from dataclasses import dataclass

from boards.panels import SOURCE, Json, Panel, Rows
from boards.queries import BUILD, HOST, RANGE, WHO, container_names

GRID_WIDTH = 24
TAG = "sonde"
# The variables that every dashboard obeys.
COMMON = ("datasource", "host", "unit", "container")
HIDDEN = 2
ON_TIME_CHANGE = 2


@dataclass
class Board:
    uid: str
    title: str
    variables: tuple[str, ...]
    rows: Rows


def _choice(name: str, label: str, query: str, regex: str = "", everything: str = ".*") -> Json:
    """`everything` also matches the series that lack the label."""
    return {
        "name": name,
        "label": label,
        "type": "query",
        "datasource": SOURCE,
        "query": query,
        "regex": regex,
        "refresh": ON_TIME_CHANGE,
        "sort": 1,
        "multi": True,
        "includeAll": True,
        "allValue": everything,
        "current": {"text": "All", "value": "$__all"},
    }


def _variables() -> list[Json]:
    # Hosts that are down must be on the list too.
    hosts = " or ".join(
        f"last_over_time({series}[{window}])"
        for series, window in (('up{job="sonde"}', RANGE), (BUILD.name, RANGE), (BUILD.name, "1d"))
    )
    counters = "sonde_(file_opens|nginx_requests|block_io_bytes|mysql_commands|postgres_commands)_total"
    names = container_names(RANGE, "container, pod")
    containers = f'group by (name) (label_join({names}, "name", " ", "pod", "container", "container_id"))'
    sides = ("server", "client")
    return [
        {"name": "datasource", "label": "Data source", "type": "datasource", "query": "prometheus"},
        _choice("host", "Host", f"query_result(group by (instance) ({hosts}))", '/instance="([^"]+)"/', ".+"),
        _choice("unit", "Unit", f'label_values({{__name__=~"{counters}", {HOST}}}, unit)'),
        _choice(
            "container",
            "Container",
            f"query_result({containers})",
            '/name=" *(?<text>[^"]* (?<value>[^" ]+))"/',
        ),
        _choice(
            "server",
            "nginx server",
            f"label_values(sonde_nginx_requests_total{{{', '.join((HOST, *WHO))}}}, server)",
        ),
        _choice(
            "device",
            "Device",
            f'label_values(sonde_block_io_bytes_total{{{HOST}, layer="physical"}}, device)',
        ),
        {
            "name": "side",
            "label": "SQL side",
            "type": "custom",
            "query": ",".join(sides),
            "options": [{"text": side, "value": side, "selected": side == sides[0]} for side in sides],
            "current": {"text": sides[0], "value": sides[0]},
        },
    ]


def leading_to(uid: str, panel: Panel) -> Panel:
    """A click on a host's line opens that dashboard for that host."""
    kept = "&".join(f"${{{each['name']}:queryparam}}" for each in _variables() if each["name"] != "host")
    url = f"/d/{uid}?var-host=${{__field.labels.instance}}&{kept}&${{__url_time_range}}"
    panel.defaults["links"] = [{"title": "Details for this host", "url": url}]
    return panel


def _lay_out(rows: Rows) -> list[Json]:
    """Places each row's header, then its panels from left to right."""
    placed: list[Json] = []
    x = y = line_height = 0
    for title, panels in rows.items():
        header = Panel({"type": "row", "title": title, "collapsed": False, "panels": []}, GRID_WIDTH, 1)
        for item in (header, *panels):
            if x + item.width > GRID_WIDTH:
                x, y, line_height = 0, y + line_height, 0
            position = {"x": x, "y": y, "w": item.width, "h": item.height}
            placed.append({"id": len(placed) + 1, "gridPos": position, **item.body})
            x += item.width
            line_height = max(line_height, item.height)
    return placed


def dashboard(board: Board) -> Json:
    # A link passes on only the variables that its dashboard has, so each has them all, and hides some.
    shown = (*COMMON, *board.variables)
    variables = [each | {"hide": 0 if each["name"] in shown else HIDDEN} for each in _variables()]
    link = {
        "type": "dashboards",
        "title": "sonde",
        "tags": [TAG],
        "includeVars": True,
        "keepTime": True,
        "asDropdown": False,
        "targetBlank": False,
        "icon": "dashboard",
        "tooltip": "",
    }
    return {
        "uid": board.uid,
        "title": board.title,
        "tags": [TAG, "ebpf"],
        "schemaVersion": 37,
        "editable": True,
        "graphTooltip": 1,
        "refresh": "30s",
        "time": {"from": "now-1h", "to": "now"},
        "links": [link],
        "templating": {"list": variables},
        "panels": _lay_out(board.rows),
    }
