"""Does with the dashboards what Grafana does: fills in variables, runs queries, and writes legends."""

import json
import math
import re
import time

from harness.util import ROOT

DIRECTORY = ROOT / "packaging/grafana"
BOARDS = {path.stem: json.loads(path.read_text()) for path in sorted(DIRECTORY.glob("*.json"))}
PANELS = {
    (name, panel["title"]): panel
    for name, board in BOARDS.items()
    for panel in board["panels"]
    if panel["type"] != "row"
}
VARIABLES = {variable["name"]: variable for variable in BOARDS["sonde"]["templating"]["list"]}


def _legend(panel, target, labels):
    if panel["type"] == "table":
        columns = sorted(labels, key=lambda key: (key != "instance", key))
        return " ".join(labels[key] for key in columns if labels[key])
    text = re.sub(r"{{(\w+)}}", lambda name: labels.get(name[1], ""), target.get("legendFormat", ""))
    return " ".join(text.split())


class Viewer:
    """Looks at the `seconds` up to `end`, or up to now. `chosen` are the variables that are not as shipped.

    Viewer(prometheus).latest("sonde-opens", "Opens by result") == {"ok": 12.5, "ENOENT": 1}
    """

    def __init__(self, server, /, end=None, seconds=300, step=15, **chosen):
        self._server, self._end, self._seconds, self._step = server, end, seconds, step
        shipped = {name: variable.get("allValue") for name, variable in VARIABLES.items()}
        self._values = shipped | {
            "side": VARIABLES["side"]["current"]["value"],
            "__interval": f"{step}s",
            "__interval_ms": str(step * 1000),
            "__rate_interval": f"{max(60, step + 15)}s",
            "__range": f"{seconds}s",
            "__range_s": str(seconds),
            **chosen,
        }

    def fill(self, query):
        return re.sub(r"\$([a-z_]+)", lambda name: self._values[name[1]], query)

    def _ask(self, query, instant):
        end = self._end or time.time()
        if instant:
            return self._server.ask("query", query=self.fill(query), time=end)["result"]
        span = {"start": end - self._seconds, "end": end, "step": self._step}
        return self._server.ask("query_range", query=self.fill(query), **span)["result"]

    def _draw(self, board, title, instant):
        panel, lines = PANELS[board, title], {}
        for target in panel["targets"]:
            for series in self._ask(target["expr"], instant or target.get("instant")):
                legend = _legend(panel, target, series["metric"])
                assert legend not in lines, f"{title} has two of {legend!r}"
                points = series.get("values") or series.get("histograms")
                points = points or [series.get("value") or series["histogram"]]
                lines[legend] = {
                    at: value if isinstance(value, dict) else float(value) for at, value in points
                }
        return lines

    def lines(self, board, title):
        """The values of each line of a panel, by their times. A table's legends are its rows' labels."""
        return self._draw(board, title, False)

    def latest(self, board, title):
        """The last value of each line that has one now. That of a native histogram is a dict."""
        last = {legend: [*line.values()][-1] for legend, line in self._draw(board, title, True).items()}
        return {
            legend: value
            for legend, value in last.items()
            if not (isinstance(value, float) and math.isnan(value))
        }

    def options(self, name):
        """A variable's choices: the value for each text."""
        variable, end = VARIABLES[name], self._end or time.time()
        if listed := re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]):
            match = {"match[]": self.fill(listed[1]), "start": end - self._seconds, "end": end}
            values = {
                labels[listed[2]] for labels in self._server.ask("series", **match) if listed[2] in labels
            }
            return {value: value for value in values}
        query = re.fullmatch(r"query_result\((.*)\)", variable["query"])[1]
        pattern, options = variable["regex"].strip("/").replace("(?<", "(?P<"), {}
        for series in self._ask(query, True):
            labels = ", ".join(f'{key}="{value}"' for key, value in series["metric"].items())
            found = re.search(pattern, f"{{{labels}}} 1 {end}")
            options[found.groupdict().get("text", found[1])] = found.groupdict().get("value", found[1])
        return options
