"""The dashboard of the io set."""

from boards.frame import Board
from boards.panels import Panel, graph, heat_map, quantiles, stat, table, trust
from boards.queries import (
    DEVICE,
    PROCESS,
    PROCESS_LEGEND,
    RANGE,
    WHO,
    WINDOW,
    Series,
    named,
    quantile,
    rate,
    summed,
    top,
    total,
    with_text,
)


def _family(name: str) -> Series:
    """Stacked devices are left out, so that each byte counts once."""
    return Series(f"sonde_block_io_{name}", (*WHO, DEVICE, 'layer="physical"'))


BYTES = _family("bytes_total")
OPERATIONS = _family("operations_total")
LATENCY = _family("duration_seconds")


def stats() -> list[Panel]:
    return [
        stat("Disk traffic", "On physical devices.", "Bps", rate(BYTES)),
        stat("Disk p99", "On physical devices.", "s", quantile(0.99, LATENCY)),
    ]


def _devices() -> list[Panel]:
    device, legend = "instance, device", "{{instance}} {{device}}"
    errors = rate(Series("sonde_block_io_errors_total", (DEVICE,)), device)
    return [
        graph(
            "Bytes by device",
            "Physical devices only, so each byte counts once.",
            "Bps",
            {legend + " {{op}}": top(rate(BYTES, f"{device}, op"))},
        ),
        graph(
            "Operations by device",
            "Physical devices only.",
            "iops",
            {legend + " {{op}}": top(rate(OPERATIONS, f"{device}, op"))},
        ),
        graph(
            "I/O errors",
            "On every layer, whoever caused them.",
            "ops",
            {legend: f"{errors} or 0 * {summed(OPERATIONS, device)}"},
        ),
        quantiles("I/O latency", "Of requests to physical devices.", LATENCY).with_exemplars(),
        heat_map("I/O latency heat map", LATENCY),
        graph(
            "Slowest devices", "p99 of the ten slowest.", "s", {legend: top(quantile(0.99, LATENCY, device))}
        ).with_exemplars(),
    ]


def _causes() -> list[Panel]:
    def by_statement(name: str) -> str:
        return total(Series(f"sonde_{name}_statement_io_bytes_total", WHO), "instance, digest")

    statements = top(f"{by_statement('mysql')} or {by_statement('postgres')}")
    return [
        table(
            "Top origins",
            "Who caused the I/O, whoever submitted it. `sonde events io --top` has the files.",
            "bytes",
            "Bytes",
            named(top(total(BYTES, f"{PROCESS}, device, op")), BYTES, RANGE),
        ),
        table(
            "Statements by disk bytes",
            "I/O by a database's thread while it ran the statement, on any device.",
            "bytes",
            "Bytes",
            with_text(statements, "mysql", "postgres"),
        ),
        graph(
            "Bytes by process",
            "The ten that cause the most.",
            "Bps",
            {PROCESS_LEGEND: named(top(rate(BYTES, PROCESS)), BYTES, WINDOW)},
        ),
        graph(
            "Bytes by cause",
            "The process's own call, writeback, the journal, and so on.",
            "Bps",
            {"{{cause}}": rate(BYTES, "cause")},
        ),
    ]


def board() -> Board:
    rows = {"Now": [*trust('set="io"'), *stats()], "Devices": _devices(), "Who and why": _causes()}
    return Board("sonde-io", "sonde: block I/O", ("device",), rows)
