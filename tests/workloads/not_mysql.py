"""Talks to itself over loopback in ways that resemble MySQL. None of it may give an event."""

import http.client
import http.server
import random
import socket
import threading

QUERY = b"\x09\0\0\0\3SELECT 1"
OK = b"\7\0\0\1\0\0\0\2\0\0\0"


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(OK), OK))


def packets_inside_http():
    web = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=web.serve_forever, daemon=True).start()
    browser = http.client.HTTPConnection(*web.server_address)
    for _ in range(50):
        browser.request("POST", "/?q=SELECT+1", QUERY)
        browser.getresponse().read()


def take_turns(one, other, messages):
    with one, other:
        for message in messages:
            one.send(message)
            other.recv(100)
            one, other = other, one


def noise(dice):
    """Random bytes or SQL, half the time behind a packet header that fits."""
    size = dice.randrange(1, 60)
    header = dice.choice([b"", size.to_bytes(4, "little")])
    return header + dice.choice(
        [dice.randbytes(size), b"SELECT * FROM users WHERE id = 1".ljust(size)[:size]]
    )


def main():
    packets_inside_http()
    dice = random.Random(1)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for _ in range(500):
            caller = socket.create_connection(listener.getsockname())
            for ends in (caller, listener.accept()[0]), socket.socketpair():
                take_turns(*ends, [noise(dice) for _ in range(20)])
    # A request that is only echoed, and a response to no request.
    for message in (QUERY, OK):
        take_turns(*socket.socketpair(), [message] * 20)


if __name__ == "__main__":
    main()
