"""The dashboard of the opens set."""

from boards.frame import Board
from boards.panels import Panel, graph, stat, table, trust
from boards.queries import PROCESS, PROCESS_LEGEND, RANGE, WHO, WINDOW, Series, named, rate, top, total

OPENS = Series("sonde_file_opens_total", WHO)
REFUSED = OPENS.where('result=~"EACCES|EPERM|EROFS"')
FAILED = OPENS.where('result!="ok"')


def _by_process(title: str, description: str, series: Series) -> Panel:
    query = named(top(rate(series, PROCESS)), series, WINDOW)
    return graph(title, description, "ops", {PROCESS_LEGEND: query})


def _failures(title: str, description: str, series: Series) -> Panel:
    query = named(top(total(series, f"{PROCESS}, result")), series, RANGE)
    return table(title, description, "short", "Opens", query)


def board() -> Board:
    now = [
        *trust('set="opens"'),
        stat("File opens", "Failed ones included.", "ops", rate(OPENS)),
    ]
    failures = [
        _failures(
            "Refused opens",
            "Who was denied a file in the time range. `sonde events opens` has the paths.",
            REFUSED,
        ),
        _failures(
            "Failed opens", "All failures in the time range. Searching a path makes ENOENT normal.", FAILED
        ),
        _by_process("Refusals by process", "EACCES, EPERM and EROFS.", REFUSED),
        graph("Opens by result", "ok, or the error's name.", "ops", {"{{result}}": rate(OPENS, "result")}),
    ]
    traffic = [
        _by_process("Busiest openers", "The ten processes that open the most.", OPENS),
        graph(
            "Watched paths",
            "Opens that match a pattern in [opens.watch]; empty without one.",
            "ops",
            {"{{watch}} {{result}}": rate(Series("sonde_file_watch_opens_total", WHO), "watch, result")},
        ),
    ]
    return Board("sonde-opens", "sonde: file opens", (), {"Now": now, "Opens": failures + traffic})
