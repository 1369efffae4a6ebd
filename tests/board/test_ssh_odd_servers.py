"""Ways of other SSH servers that neither this OpenSSH nor this Dropbear can be made to show."""

import contextlib
import socket
import threading

import paramiko
import pytest
from support.ssh_lab import bench, devprof_login

pytestmark = pytest.mark.board


class Demanding(paramiko.ServerInterface):
    """Hangs up without a word at the third key, and answers a password with the protocol's request for a new one."""

    def __init__(self, transport, offered):
        self.transport, self.offered, self.keys = transport, offered, 0

    def get_allowed_auths(self, username):
        return "publickey,password"

    def check_auth_publickey(self, username, key):
        self.keys += 1
        if self.keys == 3:
            self.transport.sock.shutdown(socket.SHUT_RDWR)
        return paramiko.AUTH_FAILED

    def check_auth_password(self, username, password):
        self.offered.append(password)
        request = paramiko.Message()
        request.add_byte(bytes([60]))  # SSH_MSG_USERAUTH_PASSWD_CHANGEREQ
        self.transport._send_message(request.add_string("Too old.").add_string(""))
        return paramiko.AUTH_FAILED


@contextlib.contextmanager
def demanding_server(offered):
    key = paramiko.ECDSAKey.generate()

    def serve():
        with contextlib.suppress(OSError):
            while True:
                transport = paramiko.Transport(listener.accept()[0])
                transport.add_server_key(key)
                transport.start_server(threading.Event(), Demanding(transport, offered))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        try:
            yield f"ssh://root@127.0.0.1:{listener.getsockname()[1]}"
        finally:
            listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize("keys", [("other0",), ("other0", "other1", "other2")], ids=["one key", "too many keys"])
@pytest.mark.parametrize("client", ["paramiko", "system"])
def test_the_password_gets_its_one_turn_and_a_request_to_change_it_is_named(lab, home, monkeypatch, client, keys):
    (home / ".ssh/config").write_text("IdentityFile none\nStrictHostKeyChecking accept-new\n")
    monkeypatch.setenv("SSH_AUTH_SOCK", lab.agent(keys))
    monkeypatch.setenv("DEVPROF_PASSWORD", "sesame")
    offered = []
    with demanding_server(offered) as url:
        error = devprof_login(bench(url, client=client))
    assert ("must be changed" in error.message, error.exit_code, offered) == (True, 2, ["sesame"])
