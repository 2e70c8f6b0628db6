"""Answers the pings of tests/extended on the descriptor argv[1], over TLS if argv[2] is a certificate.

"PING fail" gets FAIL, and "PING slow" gets its PONG after 150 ms.
"""

import socket
import ssl
import sys
import threading
import time
from pathlib import Path


def serve(connection):
    if len(sys.argv) > 2:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(sys.argv[2])
        connection = context.wrap_socket(connection, server_side=True)
    with connection:
        while request := connection.recv(100):
            time.sleep(0.15 * (b"slow" in request))
            connection.send(b"FAIL\n" if b"fail" in request else b"PONG\n")


Path("/proc/self/comm").write_text("pingd")
listener = socket.socket(fileno=int(sys.argv[1]))
listener.listen()
print(flush=True)
while True:
    threading.Thread(target=serve, args=[listener.accept()[0]]).start()
