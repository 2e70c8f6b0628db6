#!/usr/bin/python3 -B
"""Writes sonde's Grafana dashboards beside this file, or in the directory given. Their source is boards/."""

import json
import sys
from pathlib import Path

from boards import block_io, frame, nginx, opens, overview, sql


def write(directory: Path) -> None:
    boards = [overview.board(), opens.board(), nginx.board(), block_io.board()]
    for board in (*boards, *map(sql.board, overview.SQL_SETS)):
        (directory / f"{board.uid}.json").write_text(json.dumps(frame.dashboard(board), indent=2) + "\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
