"""A MySQL server on the connected descriptor argv[1].

It answers one query, and is done with the second in the way that argv[2] names. The thread that read it reads
the disk argv[3] at 0 while it runs, and at 1 MiB afterwards.
"""

import mmap
import os
import socket
import sys
import threading

OK = b"\x07\0\0\x01\0\0\0\x02\0\0\0"
link, ending = socket.socket(fileno=int(sys.argv[1])), sys.argv[2]
disk, page = os.open(sys.argv[3], os.O_RDONLY | os.O_DIRECT), mmap.mmap(-1, 4096)


def step(text=""):
    print(text, flush=True)
    input()


def serve():
    link.recv(100)
    link.send(OK)
    link.recv(100)
    os.preadv(disk, [page], 0)
    step(threading.get_native_id())
    if ending == "broken":
        try:
            link.send(OK)
        except BrokenPipeError:
            link.close()
    elif ending == "closed":
        link.close()
    elif ending == "answered-by-another":
        other = threading.Thread(target=link.send, args=[OK])
        other.start()
        other.join()
    else:
        return
    step()
    os.preadv(disk, [page], 1 << 20)


thread = threading.Thread(target=serve)
thread.start()
thread.join()
step()
