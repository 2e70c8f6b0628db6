"""many_statements.py FILE N: N threads each take a MySQL query. Once all have, each reads and answers.

Each thread is its own client, over a pair of sockets. The read is of 4 KiB, straight from the disk.
"""

import mmap
import os
import resource
import socket
import sys
import threading

QUERY = b"\5\0\0\0\3DO 1"
OK = b"\7\0\0\1\0\0\0\2\0\0\0"


def serve(file, block, begun, turn):
    client, server = socket.socketpair()
    with client, server:
        # Two exchanges show that this is MySQL.
        for last in (False, False, True):
            client.sendall(QUERY)
            server.recv(len(QUERY))
            if last:
                begun.release()
                turn.acquire()
                os.preadv(file, [block], 0)
            server.sendall(OK)
            client.recv(len(OK))


def main():
    count = int(sys.argv[2])
    resource.setrlimit(resource.RLIMIT_NOFILE, (2 * count + 100,) * 2)
    threading.stack_size(1 << 17)
    file, block = os.open(sys.argv[1], os.O_RDONLY | os.O_DIRECT), mmap.mmap(-1, 4096)
    begun, threads = threading.Semaphore(0), []
    for _ in range(count):
        turn = threading.Semaphore(0)
        threads.append((threading.Thread(target=serve, args=(file, block, begun, turn)), turn))
        threads[-1][0].start()
        begun.acquire()
    for thread, turn in threads:
        turn.release()
        thread.join()


if __name__ == "__main__":
    main()
