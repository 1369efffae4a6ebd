"""An SSH jump host on loopback that notes each password that it is offered, which OpenSSH's server never would."""

import contextlib
import select
import socket
import threading

import paramiko


class _Server(paramiko.ServerInterface):
    def __init__(self, host):
        self.host = host

    def get_allowed_auths(self, username):
        return "password"

    def check_auth_password(self, username, password):
        self.host.offered.append(password)
        return paramiko.AUTH_SUCCESSFUL if password == self.host.password else paramiko.AUTH_FAILED

    def check_channel_direct_tcpip_request(self, number, origin, destination):
        return paramiko.OPEN_SUCCEEDED


class JumpHost:
    """Leads to one port on loopback, whatever address it is asked for."""

    def __init__(self, onward_port, password):
        self.password, self.offered = password, []
        self.key = paramiko.ECDSAKey.generate()
        self._onward_port = onward_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]

    @property
    def known_hosts_line(self):
        return f"[127.0.0.1]:{self.port} {self.key.get_name()} {self.key.get_base64()}\n"

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, connection):
        with contextlib.suppress(OSError, EOFError, paramiko.SSHException), paramiko.Transport(connection) as transport:
            transport.add_server_key(self.key)
            transport.start_server(server=_Server(self))
            if channel := transport.accept(30):
                with socket.create_connection(("127.0.0.1", self._onward_port)) as onward:
                    _relay(channel, onward)


def _relay(first, second):
    while True:
        for source in select.select([first, second], [], [])[0]:
            if not (data := source.recv(1 << 16)):
                return
            (second if source is first else first).sendall(data)
