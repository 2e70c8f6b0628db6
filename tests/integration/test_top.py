"""`sonde top`: its figures against /metrics and known loads, its keys, and what it leaves of the terminal."""

import re
import signal
import sys
import time

import pytest

from harness import diskload, mysql, nginx, opens, top
from harness.disks import KIB, MIB, LoopDisk
from harness.sonde import Daemon, run
from harness.top import (
    BACK_TAB,
    BACKSPACE,
    CONTROL_C,
    DOWN,
    END,
    ENTER,
    ESCAPE,
    HOME,
    LEFT,
    RIGHT,
    TAB,
    UP,
    Terminal,
    number,
    table,
)
from harness.util import workload

OPENS = "sonde_file_opens_total"
# Takes a name, and then for each pair of arguments opens a path so many times.
OPENER = """
import contextlib, os, sys
with open("/proc/self/comm", "wb") as comm:
    comm.write(os.fsencode(sys.argv[1]))
for path, count in zip(sys.argv[2::2], sys.argv[3::2]):
    for _ in range(int(count)):
        with contextlib.suppress(OSError):
            os.close(os.open(path, os.O_RDONLY))
"""


def open_as(cgroup, name, *paths_and_counts):
    cgroup.run([sys.executable, "-IS", "-c", OPENER, name, *paths_and_counts])


@pytest.fixture
def sonde(cgroup):
    with Daemon(["opens"], cgroup) as daemon:
        open_as(cgroup, "alpha", "/dev/null", 3000, "/absent", 1)
        open_as(cgroup, "beta", "/dev/null", 1000, "/absent", 30, "/dev/null/x", 7)
        open_as(cgroup, "gamma", "/dev/null", 2000, "/absent", 200)
        yield daemon


def order(text):
    return [name for name in table(text, "COMM") if name in ("alpha", "beta", "gamma")]


def test_every_sets_figures_equal_the_metrics(cgroup):
    with (
        LoopDisk("ext4") as disk,
        nginx.Nginx(cgroup.child("web.service")) as site,
        mysql.Server("mariadb", cgroup.child("db.service")) as server,
        Daemon(["opens", "nginx", "io", "mysql"], cgroup, {"io.devices": disk.name}) as sonde,
    ):
        nginx.wait_for_targets(sonde, 1)
        site.get(*["/ok"] * 40, *["/absent"] * 5, *["/dead"] * 3, *["/sleep/20"] * 4, "/sleep/300")
        with server.connect() as client:
            for statement in ["SELECT SLEEP(0.05)"] * 3 + ["DO 1"] * 20 + ["SELECT * FROM missing"] * 2:
                client.query(statement)
            mysql.hang_up(client)
        diskload.diskwork("writer", "write", disk / "f", 3 * MIB, "-d", "-b", 64 * KIB, cgroup=cgroup)
        open_as(cgroup, "reader", "/dev/null", 5000, "/absent", 30, "/dev/null/x", 7)
        with disk.frozen(), Terminal(sonde, "--totals") as terminal:
            metrics, _ = diskload.snapshot(sonde, disk)
            overview = terminal.shows("mysql: OPERATION")
            pages = [
                terminal.shows(*pair) for pair in (("\nCOMM", "1"), ("\nLOCATION", "2"), ("\nDEVICE", "3"))
            ]
            pages.append(terminal.shows("\nSTATEMENT", "4"))
        logged = sorted(line.seconds for line in site.log() if line.location == "/sleep")
    print(overview, *pages, sep="\n")

    row = table(pages[0], "COMM")["reader"]
    assert [row["OPENS"], row["ENOENT"], row["ERRORS"]] == ["5037", "30", "7"]
    assert metrics.total(OPENS, comm="reader") == 5037

    rows = table(pages[1], "LOCATION")
    by_location = metrics.by(nginx.REQUESTS, "location")
    assert {name: int(row["REQS"]) for name, row in rows.items()} == by_location | {"(all)": 53}
    assert [rows["(all)"]["4XX"], rows["(all)"]["5XX"]] == ["5", "3"]
    assert table(overview, "nginx: LOCATION")["(all)"]["REQS"] == "53"
    # The log has whole milliseconds, and a quantile is good to 5%.
    for heading, seconds in (("P50", logged[2]), ("P99", logged[4])):
        assert abs(number(rows["/sleep"][heading]) - seconds) < 0.05 * seconds + 0.002

    for row in (table(pages[2], "DEVICE")[disk.name], table(overview, "io: DEVICE")[disk.name]):
        assert int(row["OPS"]) == metrics.total(diskload.OPERATIONS) >= 48
        assert number(row["WRITE"]) == pytest.approx(metrics.total(diskload.BYTES, op="write"), rel=0.005)
    written = metrics.total(diskload.BYTES, op="write", comm="writer")
    assert number(table(pages[2], "COMM")["writer"]["WRITE"]) == pytest.approx(written, rel=0.005)

    line = re.search(r"^SELECT SLEEP.*", pages[3], re.MULTILINE)[0]
    seconds, runs, _, median, _ = line.split()[-5:]
    (digest,) = (s.labels["digest"] for s in metrics.find(mysql.INFO) if "SLEEP" in s.labels["statement"])
    spent = metrics.total("sonde_mysql_statement_duration_seconds_sum", digest=digest)
    assert (
        runs == "3" and number(seconds) == pytest.approx(spent, rel=0.005) and 0.047 < number(median) < spent
    )
    assert table(pages[3], "STATEMENT")["(all)"]["ERRORS"] == "2"
    total = table(pages[3], "OPERATION")["(all)"]
    assert [int(total["CMDS"]), total["ERRORS"]] == [metrics.total(mysql.COMMANDS), "2"]
    assert table(pages[3], "ERROR")["1146"]["ERRORS"] == "2"


def test_rates_are_what_happened_in_the_span(sonde, cgroup):
    with Terminal(sonde, "opens", "-d", "200ms") as terminal:
        idle = terminal.shows(lambda text: "last " in text and table(text, "COMM"))
        assert idle["alpha"]["OPENS/s"] == "0"
        time.sleep(1)
        open_as(cgroup, "alpha", "/absent", 1000)
        terminal.shows(lambda text: table(text, "COMM")["alpha"]["ENOENT/s"] != "0")
        terminal.shows(lambda text: table(text, "COMM")["alpha"]["ENOENT"] == "1001", "t")
        text = terminal.shows(lambda text: "PAUSED  last" in text and text, "pt")
    seconds = float(re.search(r"last ([\d.]+)s", text)[1])
    assert number(table(text, "COMM")["alpha"]["ENOENT/s"]) == pytest.approx(1000 / seconds, rel=0.06)


def test_keys(sonde, cgroup):
    with Terminal(sonde, "-t", "-d", "100ms") as terminal:
        terminal.shows("opens: COMM")
        terminal.shows(lambda text: order(text) == ["alpha", "gamma", "beta"], ENTER)
        terminal.shows(lambda text: order(text) == ["beta", "gamma", "alpha"], "r")
        terminal.shows(lambda text: order(text) == ["gamma", "beta", "alpha"], "s")
        terminal.shows(lambda text: order(text) == ["alpha", "beta", "gamma"], "<<")

        terminal.shows(lambda _: terminal.cursor_row().startswith("beta"), DOWN * 3 + UP)
        open_as(cgroup, "aardvark", "/dev/null", 1)
        terminal.shows("aardvark")
        assert terminal.cursor_row().startswith("beta")
        terminal.shows(lambda text: re.search(r"^COMM +beta\nOPENS +1037\n", text, re.MULTILINE), ENTER)
        terminal.shows(lambda text: order(text), ESCAPE)
        terminal.shows(lambda _: terminal.cursor_row().startswith("(all)"), END + HOME)
        terminal.shows(lambda _: terminal.cursor_row().split()[:2] == ["ENOENT", "gamma"], TAB + DOWN)
        terminal.shows(lambda text: "\nERROR" in text and not order(text), "z")
        terminal.shows(
            lambda _: terminal.cursor_row().startswith("(all)") and order(terminal.text), "z" + BACK_TAB
        )

        terminal.shows(lambda text: order(text) == [], "/Aq")
        terminal.shows(lambda text: order(text) == ["gamma"], BACKSPACE + "M" + ENTER)
        terminal.shows(lambda text: len(order(text)) == 3, ESCAPE)

        terminal.shows("PAUSED", "p")
        open_as(cgroup, "latecomer", "/dev/null", 1)
        time.sleep(0.5)
        assert "latecomer" not in terminal.text
        terminal.shows("latecomer", " ")

        terminal.shows("nginx is off", RIGHT)
        terminal.shows("opens: COMM", LEFT + LEFT)
        assert "Reverse the order" in terminal.shows("Quit.", "?")
        terminal.shows("opens: COMM", "?")


def test_kept_records_are_listed_and_open_in_full(sonde, cgroup, stage):
    opens.refuse(cgroup, stage, "old")
    with Terminal(sonde, "-d", "100ms") as terminal:
        terminal.shows("EACCES")
        terminal.shows(lambda _: "EACCES" in terminal.cursor_row(), BACK_TAB)
        opens.refuse(cgroup, stage, "\x1b[2Jnew", "x" * 250 + "/y" * 300)
        terminal.shows(lambda text: len(table(text, "kept: WHAT")) == 3)
        for record, keys in zip(sonde.events("old$") + sonde.events("new$"), (END, UP), strict=True):
            printed = run(*sonde.events_command("--id", record["id"])).stdout
            sheet = terminal.shows(record["id"], keys + ENTER)
            assert "".join(sheet.split("\n")[2:-1]).replace(" ", "") == re.sub(r"\s", "", printed)
            terminal.shows("kept: WHAT", ESCAPE)
        assert "truncated" not in terminal.shows("xxxxxxxx\n", HOME + ENTER)
        terminal.shows("truncated", END)
        terminal.shows(lambda text: len(table(text, "kept: WHAT")) == 1, ENTER + "/locked/OLD" + ENTER)
    frame = top.piped(sonde, "opens", "-t")
    assert [path.split("/")[-1] for path in table(frame, "kept: WHAT")][1:] == [r"\x1b[2Jnew", "old"]


def test_what_is_in_progress_is_listed_until_it_ends(cgroup):
    with mysql.Server("mariadb", cgroup) as server, Daemon(["mysql"], cgroup) as sonde:
        server.sql("CREATE TABLE stock (n INT)")
        with server.connect() as client, Terminal(sonde, "-d", "100ms", "-f", "idle_in") as terminal:
            client.query("BEGIN", check=True)
            client.query("INSERT INTO stock VALUES (77123)", check=True)
            terminal.shows(lambda text: "running: WHAT" in text and "idle_in_" in terminal.cursor_row())
            sheet = terminal.shows("transaction_statements", ENTER)
            assert "INSERT INTO stock" in sheet and "77123" not in sheet
            client.query("COMMIT", check=True)
            terminal.shows(lambda text: "kept: WHAT" in text and "running: WHAT" not in text, ENTER)


@pytest.mark.parametrize("locale", ["C.UTF-8", "C"])
def test_hostile_names_stay_text(sonde, cgroup, locale):
    wide = "日本語" if locale != "C" else r"\xe6\x97\xa5"
    names = {
        "\x1b]0;owned\x07": r"\x1b]0;owned\x07",
        "a\x1b[2J\r\n%s%n": r"a\x1b[2J\r\n%s%n",
        "\x9b31m\u202eb": r"\xc2\x9b31m\xe2\x80\xaeb",
        "z\u200b\u0301": r"z\xe2\x80\x8b\xcc\x81",
        "日本語": wide,
    }
    for name in names:
        open_as(cgroup, name, "/dev/null", 7777)
    with Terminal(sonde, "opens", "-t", env={"LC_ALL": locale}) as terminal:
        terminal.shows("gamma")
        for shown in names.values():
            y = next(y for y, line in enumerate(terminal.shows(shown).split("\n")) if line.startswith(shown))
            assert "".join(terminal.screen.buffer[y][x].data for x in range(60, 64)) == "7777"
        assert terminal.screen.title == "" and b"\x07" not in terminal.raw and b"\xc2\x9b" not in terminal.raw
    assert top.piped(sonde, "-t").replace("\n", "").isprintable()


@pytest.mark.parametrize("ending", ["q", "Ctrl-C", "SIGTERM", "the daemon's exit", "the daemon's death"])
def test_the_terminal_is_restored(sonde, ending):
    with Terminal(sonde, "-d", "100ms") as terminal:
        terminal.shows("alpha")
        assert not terminal.is_restored()
        {
            "q": lambda: terminal.press("q"),
            "Ctrl-C": lambda: terminal.press(CONTROL_C),
            "SIGTERM": terminal.process.terminate,
            "the daemon's exit": sonde.stop,
            "the daemon's death": sonde.kill,
        }[ending]()
        assert terminal.wait_for_exit() == ("daemon" in ending) and terminal.is_restored()
        assert (b"no daemon is listening" in terminal.raw.split(b"\x1b[?1049l")[1]) == ("daemon" in ending)


def test_it_ends_with_its_terminal(sonde):
    with Terminal(sonde) as terminal:
        terminal.shows("alpha")
        terminal.hang_up()
        assert terminal.wait_for_exit() == 0


def test_keys_work_while_the_daemon_is_stuck(sonde):
    with Terminal(sonde, "-d", "100ms") as terminal:
        terminal.shows("alpha")
        sonde.process.send_signal(signal.SIGSTOP)
        terminal.shows("no answer from the daemon for 1s")
        sonde.process.send_signal(signal.SIGCONT)
        terminal.shows(lambda text: "no answer" not in text)
        sonde.process.send_signal(signal.SIGSTOP)
        terminal.shows("no answer")
        assert re.search(r"no answer from the daemon for \ds", terminal.shows("Quit.", "?"))
        terminal.press("q")
        assert terminal.wait_for_exit() == 0 and terminal.is_restored()


def test_resizing_and_colour(sonde, cgroup):
    for i in range(30):
        open_as(cgroup, f"crowd{i}", "/dev/null", 1)
    with Terminal(sonde, "opens", "-t", "-d", "1h") as terminal:
        assert "crowd29" not in terminal.shows("? keys") and terminal.colours() == {"cyan", "red"}
        terminal.resize(132, 60)
        terminal.shows(lambda text: "crowd29" in text and text.split("\n")[59].startswith("? keys"))
        for size in ((30, 6), (1, 1), (5, 3)):
            terminal.resize(*size)
            terminal.press(END + ENTER + DOWN + ENTER + HOME)
            time.sleep(0.1)
        terminal.resize(80, 24)
        terminal.shows(lambda text: table(text, "COMM").get("beta", {}).get("ERRORS") == "7")
    with Terminal(sonde, "opens", "-t", env={"NO_COLOR": "1"}) as terminal:
        terminal.shows("? keys")
        assert terminal.colours() == set() and terminal.cursor_row()
        assert not re.search(rb"\x1b\[[\d;]*[34][0-8][\d;]*m", terminal.raw)


def test_a_pipe_gets_one_frame(sonde):
    frame = top.piped(sonde, "-d", "100ms")
    assert frame.count("opens: COMM") == 1 and "\x1b" not in frame
    assert table(frame, "opens: COMM")["alpha"]["OPENS/s"] == "0"
    assert list(table(top.piped(sonde, "opens", "-t", "-n", "2"), "COMM")) == ["(all)", "alpha", "gamma"]
    assert list(table(top.piped(sonde, "opens", "-t", "-f", "BET"), "COMM")) == ["beta"]


def test_more_series_than_one_page_of_the_socket_holds(cgroup, stage):
    with Daemon(["opens"], cgroup, {"metrics.max_series": 40000, "opens.ring_size": "16M"}) as sonde:
        cgroup.run([workload("opener"), "names", 30000, 0], cwd=stage)
        assert len(sonde.ask(b"series 0 0")) < 1.01 * MIB
        frame = top.piped(sonde, "opens", "-t", "-n", "1")
        by_name = sonde.metrics().by(OPENS, "comm")
    assert f"COMM ({len(by_name)})" in frame and len(by_name) >= 20000
    assert int(table(frame, "COMM")["(all)"]["OPENS"]) == by_name.total()


def test_losses_are_shown(cgroup, stage):
    with Daemon(["opens"], cgroup, {"opens.ring_size": "64K"}) as sonde:
        sonde.process.send_signal(signal.SIGSTOP)
        opens.mix(cgroup, stage, 10000)
        sonde.process.send_signal(signal.SIGCONT)
        lost = table(top.piped(sonde, "-t"), "lost events: SET")["opens"]
        assert "ring_full" in lost[""] and int(lost["LOST"]) == sonde.metrics().lost("opens")["ring_full"]


def test_faults_are_explained(sonde, open_path):
    for words, status, message in (
        (["-o", f"daemon.socket={open_path}/absent"], 1, "no daemon is listening"),
        (["ngnix"], 2, 'did you mean "nginx"'),
        (["opens", "alpha"], 2, "a filter goes after -f"),
        (["-d", "1ms"], 2, "from 100ms to 1h"),
        (["-n", "0"], 2, "--rows takes a number"),
        (["-f", "x" * 128], 2, "at most 127 bytes"),
    ):
        done = run(*top.arguments(sonde, *words))
        assert (done.returncode, done.stdout) == (status, "") and message in done.stderr
    assert "use sudo" in run(*top.arguments(sonde), prefix=opens.AS_NOBODY).stderr
    with Terminal(sonde, env={"TERM": "unheard-of"}) as terminal:
        assert terminal.wait_for_exit() == 1 and terminal.is_restored() and "TERM=xterm" in terminal.text
