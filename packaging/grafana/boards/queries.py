"""Builds the panels' queries, in the PromQL that Prometheus 2.42, Prometheus 3 and VictoriaMetrics share.

A series appears with its first event, so it is born non-zero, and rate() and increase() miss that count.
For a rare event it is the only one. The functions here count a new series in full. They take care not to
do so for a series that is only new to Prometheus, as after a failed scrape.
"""

from dataclasses import dataclass, replace

HOST = 'instance=~"$host"'
WHO = ('unit=~"$unit"', 'container_id=~"$container"')
SERVER = 'server=~"$server"'
DEVICE = 'device=~"$device"'
SIDE = 'side="$side"'

WINDOW = "$__rate_interval"
RANGE = "$__range"
# What tells processes apart, and its legend once named() has added the containers' names.
PROCESS = "instance, comm, unit, container_id"
PROCESS_LEGEND = "{{instance}} {{comm}} {{unit}} {{pod}} {{container}}"


@dataclass(frozen=True)
class Series:
    """A selector on the chosen hosts."""

    name: str
    matchers: tuple[str, ...] = ()

    def where(self, *matchers: str) -> "Series":
        return replace(self, matchers=self.matchers + matchers)

    def buckets(self) -> "Series":
        return replace(self, name=f"{self.name}_bucket")

    def __str__(self) -> str:
        return f"{self.name}{{{', '.join((HOST, *self.matchers))}}}"


BUILD = Series("sonde_build_info")
STARTED = Series("process_start_time_seconds")
UP = Series("up")
# The job that the alerts expect, and any other target that was a sonde within a day.
TARGETS = "({} or {} and on (job, instance) last_over_time({}[1d]))".format(
    UP.where('job="sonde"'), UP, BUILD
)


def summed(expression: str | Series, by: str = "") -> str:
    return f"sum by ({by}) ({expression})" if by else f"sum({expression})"


def top(expression: str) -> str:
    """The ten largest. The comparison takes out the NaN of a quantile with no events."""
    return f"topk(10, ({expression}) > 0)"


def _born(series: Series, within: str) -> str:
    # The minute is for the first scrape of a sonde that has just started.
    watched = f"{BUILD} offset {within} or time() - {STARTED} < $__interval_ms / 1000 + 60"
    return f"(({series} unless {series} offset {within}) and on (instance) ({watched}))"


def plain_rate(series: Series, by: str = "") -> str:
    """For series that start at zero."""
    return summed(f"rate({series}[{WINDOW}])", by)


def rate(series: Series, by: str = "") -> str:
    """For each second. What a series is born with falls in the one step of the graph that it is born in."""
    return summed(f"{_born(series, '$__interval')} / ($__interval_ms / 1000) or rate({series}[{WINDOW}])", by)


def recent(series: Series, by: str = "") -> str:
    """The count in a moving window, for ratios. Unlike rate(), it works on a native histogram in 2.42."""
    return summed(f"{_born(series, WINDOW)} or increase({series}[{WINDOW}])", by)


def total(series: Series, by: str) -> str:
    """The count in the whole time range, which may reach back to before sonde was scraped, or ran."""
    samples, scrapes = f"count_over_time({series}[{RANGE}])", f"count_over_time({BUILD}[{RANGE}])"
    late = f"{samples} < on (instance) group_left () {summed(scrapes, 'instance')}"
    born = f"(last_over_time({series}[{RANGE}]) unless {series} offset {RANGE}) and {late}"
    fresh = f"{series} and on (instance) time() - {STARTED} < $__range_s"
    whole = f"({born} or {fresh}) unless resets({series}[{RANGE}]) > 0"
    return summed(f"{whole} or increase({series}[{RANGE}])", by)


def ratio(part: Series, whole: Series, by: str) -> str:
    return f"{recent(part, by)} / ({recent(whole, by)} > 0)"


def share(series: Series, part: str, by: str = "") -> str:
    """Reads 0, not "no data", while nothing has matched `part`."""
    return f"({recent(series.where(part), by)} or 0 * {summed(series, by)}) / ({recent(series, by)} > 0)"


def quantile(q: float, series: Series, by: str = "") -> str:
    """From the native histogram where there is one, otherwise from the classic buckets."""
    classic = recent(series.buckets(), f"le, {by}" if by else "le")
    return f"histogram_quantile({q}, {recent(series, by)}) or histogram_quantile({q}, {classic})"


def container_names(window: str, labels: str) -> str:
    """One row for each container that has a name. A renamed one has its latest."""
    info = Series("sonde_container_info", ('container!=""',))
    latest = f"topk by (instance, container_id) (1, 2 * {info} or last_over_time({info}[{window}]))"
    return f"group by (instance, container_id, {labels}) ({latest})"


def named(expression: str, series: Series, window: str) -> str:
    """Adds `container` and `pod` to an expression on `series`. Without a name, `container` is the id."""
    key = "instance, container_id"
    seen = f"group by ({key}) (last_over_time({series}[{window}]))"
    ids = f'label_replace({seen}, "container", "$1", "container_id", "(.+)")'
    names = f"{container_names(window, 'container, pod')} or on ({key}) {ids}"
    return f"{expression} * on ({key}) group_left (container, pod) ({names})"


def with_text(expression: str, *sets: str) -> str:
    """Adds `statement` to an expression by instance and digest, where these sets export the text."""
    key = "instance, digest"
    info = " or ".join(f"last_over_time({Series(f'sonde_{name}_statement_info')}[{RANGE}])" for name in sets)
    # A reload may have cut one statement at two lengths, and the join needs a single row.
    text = f"topk by ({key}) (1, group by ({key}, statement) ({info}))"
    return f"{expression} * on ({key}) group_left (statement) {text} or ignoring (statement) {expression}"
