"""pairs.py CONNECTIONS DIGESTS: a MySQL client and a server of no known name, in one thread.

For each number on stdin it makes that many queries, taking turns among connections and statements. Then it
prints the CPU time of each, in nanoseconds.
"""

import itertools
import resource
import socket
import sys
import time

OK = b"\7\0\0\1\0\0\0\2\0\0\0"


def main():
    connections, digests = map(int, sys.argv[1:])
    resource.setrlimit(resource.RLIMIT_NOFILE, (2 * connections + 100,) * 2)
    pairs = itertools.cycle([socket.socketpair() for _ in range(connections)])
    texts = (b"\3SELECT c FROM table%04d WHERE id = 1" % number for number in range(digests))
    queries = itertools.cycle([len(text).to_bytes(4, "little") + text for text in texts])
    for line in sys.stdin:
        started = time.thread_time_ns()
        for query, (client, server) in itertools.islice(zip(queries, pairs, strict=False), int(line)):
            client.send(query)
            server.recv(99)
            server.send(OK)
            client.recv(99)
        print((time.thread_time_ns() - started) / int(line), flush=True)


if __name__ == "__main__":
    main()
