"""Sends each line of stdin, given in hexadecimal, to itself as a MySQL query, and answers it with OK.

No server runs the text, so it may be anything: a DROP, or no SQL at all.
"""

import socket
import sys

OK = b"\7\0\0\1\0\0\0\2\0\0\0"


def main():
    client, server = socket.socketpair()
    for line in sys.stdin:
        payload = b"\3" + bytes.fromhex(line)
        packet = len(payload).to_bytes(4, "little") + payload
        client.sendall(packet)
        server.recv(len(packet), socket.MSG_WAITALL)
        server.sendall(OK)
        client.recv(len(OK))


if __name__ == "__main__":
    main()
