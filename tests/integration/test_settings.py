"""Settings and the command line, through `sonde check` and the usage errors. None of this loads a probe."""

import re

import pytest

from harness import sonde
from harness.util import ROOT

CLEAN = """\
[daemon]
listen = [::1]:9000
[metrics]
max_series = 77
pid_label = yes
[opens]
enabled = no
ring_size = 1M
[opens.watch]
keys = /etc/my keys/*
"""


@pytest.fixture
def check(tmp_path):
    def run(content, *arguments):
        path = tmp_path / "sonde.ini"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return sonde.run("check", "-c", path, *arguments)

    return run


def each_value(template):
    return re.sub(r"= (.*)", template, CLEAN)


SAVED_AS = {
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "BOM": "\ufeff" + CLEAN,
    "UTF-16": CLEAN.encode("utf-16"),
    "no last newline": CLEAN.rstrip(),
    "indented": re.sub(r"(?m)^", "\t  ", CLEAN),
    "upper case": re.sub(r"(?m)^\[.*|^\w+|yes|no", lambda match: match[0].upper(), CLEAN),
    "double quotes": each_value(r'= "\1"'),
    "single quotes and comments": each_value(r"='\1' ; it's so"),
    "curly quotes": each_value("= \u201c\\1\u201d"),
    "hash comments": each_value(r"= \1  # note").replace("]\n", "] # note\n"),
    "other words": CLEAN.replace("yes", "True").replace("= no", "= 0"),
    "spaces": CLEAN.replace("[metrics]", "[ metrics ]").replace(" = ", "\u00a0=\t"),
    "a long comment": ";" + "=" * 8191 + "\n" + CLEAN,
    "wide columns": CLEAN.replace(" = ", " " * 300 + "=" + " " * 300),
    "colons": CLEAN.replace(" = ", ": "),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_a_file_as_people_save_it_means_the_same(check, name):
    clean = check(CLEAN).stdout
    assert set(CLEAN.splitlines()) <= set(clean.splitlines())
    assert check(SAVED_AS[name]).stdout == clean


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[opens]\nenable = 1", ':2: unknown key "enable" in [opens]; did you mean "enabled"?'),
        (
            "[opens]\npid_label = 1",
            ':2: unknown key "pid_label" in [opens]; did you mean to put it in [metrics]?',
        ),
        ("[opens]\nzzz = 1", ':2: unknown key "zzz" in [opens]; its keys are enabled, ring_size'),
        ("\n\n[deamon]", ":3: unknown section [deamon]; did you mean [daemon]?"),
        ("[opens.wacth]", ":1: unknown section [opens.wacth]; did you mean [opens.watch]?"),
        (
            "[opens]\nenabled=1\n[metrics]\n[OPENS]\nEnabled=1",
            ':5: the key "Enabled" is given twice in [OPENS], first on line 2',
        ),
        ("[opens]\nenabled = maybe", ':2: bad value "maybe" for "enabled" in [opens]: expected yes or no'),
        ("[opens]\nring_size = 1", "it must be from 4K to 1G"),
        ("[metrics]\nmax_series = -1", "expected a whole number"),
        ("[metrics]\nseries_ttl = soon", "expected a duration such as"),
        ("[daemon]\nlisten =", "expected an IP address and a port"),
        ("[daemon]\nlisten = :70000", "the port must be at most 65535"),
        ('[daemon]\ncgroup = "/a', ':2: the value of "cgroup" opens a quote'),
        ("[opens.watch]\na = etc/*", "start it with / or *"),
        ("[daemon]\n;" + "x" * 8192, ":2: the line is too long: 8193 bytes"),
        ("[daemon]\nlisten", ':2: "listen" has no "="'),
        ("[opens]\nenabled" + " " * 300 + "x = no", ':2: unknown key "enabled   '),
        ("[opens]\nenabled ; was = no\nring_size = 1M", ":2: cannot read this line"),
        ("[daemon", ":1: bad section header"),
        ("enabled = yes", ':1: the key "enabled" comes before any section'),
        ("[daemon]\n\0", ":2: the line holds a NUL byte"),
        ("[opens]\n\x1b[2J = 1", r'unknown key "\x1b[2J"'),
    ],
)
def test_a_fault_names_its_file_line_cause_and_remedy(check, content, message):
    result = check(content)
    assert (result.returncode, result.stdout) == (2, "")
    assert re.match(r"\S+/sonde.ini:\d+: ", result.stderr)
    assert message in result.stderr


def test_a_long_value_is_read_whole(check):
    line = 'keys = "/' + "a ;b=" * 600 + '"'
    assert line in check(f"[opens.watch]\n{line} ; note").stdout.splitlines()


def test_drop_ins_override_the_file_and_options_override_them(check, tmp_path):
    drop_ins = tmp_path / "sonde.d"
    drop_ins.mkdir()
    (drop_ins / "20.ini").write_text("[metrics]\nmax_series = 20\n[opens.watch]\nkeys =")
    (drop_ins / "10.ini").write_text("[metrics]\nmax_series = 10\nseries_ttl = 10m\npid_label = no")
    (drop_ins / "30.ini.bak").write_text("nonsense")
    lines = check(CLEAN, "-o", "metrics.series_ttl=1d", "-o", "opens.watch.x=/a=b.c ;#").stdout.splitlines()
    assert {"max_series = 20", "pid_label = no", "series_ttl = 1d", 'x = "/a=b.c ;#"'} <= set(lines)
    assert not any(line.startswith("keys") for line in lines)
    (drop_ins / "40.ini").write_text("nonsense")
    assert "40.ini:1: " in check(CLEAN).stderr


def test_check_needs_no_privileges():
    result = sonde.run(
        "check", "-c", "/dev/null", prefix=["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert "listen = 127.0.0.1:19435" in result.stdout


def keys_of(text):
    found, section = set(), None
    for line in text.splitlines():
        if header := re.fullmatch(r"\[(.*)\]", line):
            section = header[1]
        elif key := re.match(r"(\w+) =", line):
            found.add((section, key[1]))
    return found


def test_the_shipped_file_shows_every_default(check):
    defaults = check("").stdout
    shipped = (ROOT / "config/sonde.ini").read_text()
    uncommented = re.sub(r"(?m)^;(?=\w+ =)", "", shipped)
    # The one difference: a set that is newer than a user's file stays off, and the shipped file turns it on.
    assert "[postgres]\nenabled = no\n" in defaults
    assert check(shipped).stdout == check(uncommented).stdout == check("[postgres]\nenabled = yes").stdout
    assert keys_of(uncommented) == keys_of(defaults)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Usage: sonde COMMAND"),
        (["trcae"], 'did you mean "trace"?'),
        (["run", "-c", "/nonexistent.ini"], "/nonexistent.ini: cannot read the file"),
        (["check", "-c", "/"], "Is a directory"),
        (["check", "-c", "/dev/zero"], "larger than 1 MiB"),
        (["check", "sonde.ini"], "a settings file goes after -c"),
        (["check", "-o"], "the option -o needs a value"),
        (["check", "-o", "listen=1"], "expected SECTION.KEY=VALUE"),
        (["check", "-c", "/dev/null", "-o", "daemon.tls_key_file=/k"], "set both or neither"),
        (["doctor", "-z"], "unknown option -z"),
        (["trace"], "name a probe set to trace: opens"),
        (["trace", "open"], 'did you mean "opens"?'),
        (["trace", "opens", "-t", "123"], "use -L 123"),
        (["trace", "opens", "-xt123"], "use -L 123"),
        (["trace", "opens", "--jsno"], "did you mean --json?"),
        (["trace", "opens", "-p", "abc"], 'bad value "abc" for -p'),
        (["trace", "opens", "-d", "0"], 'bad value "0" for -d'),
        (["trace", "opens", "--error", "ENOPE"], "expected the name of an errno"),
        (["trace", "opens", "--slower", "1ms"], "no chosen set can honour --slower"),
        (["trace", "opens", "--histogram"], "no chosen set can honour --histogram"),
        (["trace", "opens", "("], 'bad REGEX "("'),
        (["trace", "opens", "a", "b"], 'unexpected argument "b"'),
    ],
)
def test_bad_usage_exits_with_2(arguments, message):
    result = sonde.run(*arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.mark.parametrize("command", [[], ["run"], ["check"], ["doctor"], ["trace"]])
def test_every_command_has_help(command):
    result = sonde.run(*command, "-h")
    assert result.returncode == 0
    assert result.stdout.startswith(" ".join(["Usage: sonde", *command]))


def test_version():
    assert re.fullmatch(r"sonde \d+\.\d+\.\d+\n", sonde.run("--version").stdout)
