"""A socket whose system calls the test chooses, and which another process can make on the test's behalf.

That puts a client in a traced cgroup while the test itself stays outside. Run as a program, this file is that
other process: it takes pickled calls on stdin and answers on stdout.
"""

import os
import pickle
import select
import socket
import ssl
import subprocess
import sys
import time

OP_LEGACY_SERVER_CONNECT = 4
TIMEOUT = 60


def _thirds(data):
    """Splits inside the first header, and includes an empty part."""
    return [data[:2], b"", data[2:5], data[5:]]


def _scatter(receive, size):
    parts = [bytearray(min(size, 3)), bytearray(0), bytearray(max(size - 3, 0))]
    count = receive(parts)
    return b"".join(parts)[:count]


def _peek_first(link, size):
    return link.recv(len(link.recv(size, socket.MSG_PEEK)))


SENDERS = {
    "send": lambda link, data: link.send(data),
    "write": lambda link, data: os.write(link.fileno(), data),
    "writev": lambda link, data: os.writev(link.fileno(), _thirds(data)),
    "pwritev2": lambda link, data: os.pwritev(link.fileno(), _thirds(data), -1, os.RWF_HIPRI),
    "sendmsg": lambda link, data: link.sendmsg(_thirds(data)),
    # The pause lets the other end read each byte by itself.
    "bytewise": lambda link, data: (link.send(data[:1]), time.sleep(0.0003))[0],
}
RECEIVERS = {
    "recv": lambda link, size: link.recv(size),
    "read": lambda link, size: os.read(link.fileno(), size),
    "readv": lambda link, size: _scatter(lambda parts: os.readv(link.fileno(), parts), size),
    "preadv2": lambda link, size: _scatter(
        lambda parts: os.preadv(link.fileno(), parts, -1, os.RWF_HIPRI), size
    ),
    "recvmsg": lambda link, size: _scatter(lambda parts: link.recvmsg_into(parts)[0], size),
    "peek": _peek_first,
    "bytewise": lambda link, _: link.recv(1),
}


class _Endpoint:
    def open(self, family, address, calls):
        self._send, self._receive = SENDERS[calls[0]], RECEIVERS[calls[1]]
        self._link = socket.socket(family)
        if family != socket.AF_UNIX:
            self._link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._link.connect(address)
        return self._link.fileno()

    def start_tls(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        # MySQL 5.7 has nothing later than TLS 1.1.
        context.minimum_version = ssl.TLSVersion.MINIMUM_SUPPORTED
        context.set_ciphers("DEFAULT:@SECLEVEL=0")
        context.options |= OP_LEGACY_SERVER_CONNECT
        self._link = context.wrap_socket(self._link)

    def send(self, data):
        rest = memoryview(data)
        while rest:
            rest = rest[self._send(self._link, rest) :]

    def receive(self):
        buffered = isinstance(self._link, ssl.SSLSocket) and self._link.pending()
        waiter = select.poll()
        waiter.register(self._link, select.POLLIN)
        if not buffered and not waiter.poll(TIMEOUT * 1000):
            raise TimeoutError("the server does not answer")
        return self._receive(self._link, 65536)

    def local_address(self):
        return self._link.getsockname()

    def shut(self):
        self._link.close()


class RelayedSocket:
    """Has the methods of _Endpoint. `wrap` makes the relay's command line; with None there is no relay."""

    def __init__(self, wrap, family, address, calls):
        self._endpoint = _Endpoint()
        self.process = wrap and subprocess.Popen(
            wrap(sys.executable, "-IS", __file__), stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self.fd = self.open(int(family), address, calls)

    def __getattr__(self, name):
        def relay(*arguments):
            pickle.dump((name, arguments), self.process.stdin)
            self.process.stdin.flush()
            result = pickle.load(self.process.stdout)
            if isinstance(result, OSError):
                raise result
            return result

        return relay if self.process else getattr(self._endpoint, name)

    def close(self):
        if self.process:
            self.process.communicate()
        else:
            self.shut()


def _serve():
    endpoint = _Endpoint()
    while sys.stdin.buffer.peek(1):
        name, arguments = pickle.load(sys.stdin.buffer)
        try:
            result = getattr(endpoint, name)(*arguments)
        except OSError as error:
            result = error
        pickle.dump(result, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
