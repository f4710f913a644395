"""A real shell whose `corpusmill` command runs in the test's process, which spares its imports.

In the shell, `corpusmill` is this file. It hands its arguments, folder, variables and standard
streams to the test over a socket, and exits with the status that comes back. So pipes, redirections
and `export` work as they do for a user.
"""

import json
import os
import re
import select
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, chdir, contextmanager, nullcontext, suppress
from pathlib import Path

_SECONDS_FOR_A_SCRIPT = 600
_SCRIPT = """\
exec 2>&1
corpusmill() {{ {python} -I -S {client} {address} "$@"; }}
python() {{ {python} "$@"; }}
curl() {{ command curl --silent --show-error --fail --noproxy '*' "$@"; }}
{code}
env -0 > {variables}
"""


class Terminal:
    """The folder, the variables and any servers outlast a script, until `close`."""

    def __init__(self, folder):
        self.folder, self.variables = folder, dict(os.environ)
        self._ports, self._open = {}, ExitStack()
        # Not under pytest's folder, whose path can be too long for a socket's.
        self._scratch = Path(self._open.enter_context(tempfile.TemporaryDirectory()))
        self._listener = self._open.enter_context(socket.socket(socket.AF_UNIX))
        self._listener.bind(str(self._scratch / "socket"))
        self._listener.listen()

    def close(self):
        self._open.close()

    def run(self, code):
        """What the script prints. Every command in it must succeed."""
        paths = {"python": sys.executable, "client": __file__}
        paths |= {"address": self._scratch / "socket", "variables": self._scratch / "variables"}
        quoted = {name: shlex.quote(str(path)) for name, path in paths.items()}
        output = ""
        # A server gets its port when it starts, so what follows it is a script of its own.
        for part in filter(str.strip, re.split(r"(?m)(^corpusmill serve .*\n)", code)):
            status, printed = self._run_script(
                _SCRIPT.format(code=self._with_real_ports(part), **quoted)
            )
            print(f"$ {part}\n{printed}")
            assert status == 0, f"exit status {status} of:\n{part}"
            lines = paths["variables"].read_text().split("\0")
            self.variables = dict(line.split("=", 1) for line in lines if line)
            self.folder, output = Path(self.variables["PWD"]), output + printed
        return output

    def _with_real_ports(self, code):
        """Requests go only to this terminal's servers. Another program may have the page's port."""
        return re.sub(r"(?<=http://127\.0\.0\.1:)\d+", lambda port: self._ports[port[0]], code)

    def _run_script(self, script):
        deadline, printed = time.monotonic() + _SECONDS_FOR_A_SCRIPT, self._scratch / "printed"
        printed.write_text("")
        with printed.open("a") as output:
            shell = subprocess.Popen(
                ["bash", "-e", "-o", "pipefail", "-c", script],
                cwd=self.folder,
                env=self.variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                start_new_session=True,
            )
        try:
            while shell.poll() is None:
                assert time.monotonic() < deadline, "the script does not end"
                if select.select([self._listener], [], [], 0.02)[0]:
                    self._answer_command()
        finally:
            if shell.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)
                shell.wait()
        return shell.returncode, printed.read_text()

    def _answer_command(self):
        from unittest.mock import patch

        from corpusmill.cli.commands import app

        connection, _ = self._listener.accept()
        with connection, ExitStack() as stack:
            _, streams, _, _ = socket.recv_fds(connection, 1, 3)
            arguments, folder, variables = json.load(stack.enter_context(connection.makefile()))
            stack.enter_context(chdir(folder))
            stack.enter_context(patch.dict(os.environ, variables, clear=True))
            for name, stream in zip(("stdin", "stdout", "stderr"), streams, strict=True):
                mode = "r" if name == "stdin" else "w"
                file = stack.enter_context(os.fdopen(stream, mode, 1, encoding="utf-8"))
                stack.enter_context(patch.object(sys, name, file))
            if arguments[0] == "serve":
                stack.enter_context(patch("corpusmill.serving.server.open_server", self._opener()))
                stack.enter_context(patch("corpusmill.serving.server.configure_process"))
                stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
            try:
                app(arguments, prog_name="corpusmill")
            except SystemExit as end:
                stack.close()
                connection.sendall(bytes([end.code or 0]))

    def _opener(self):
        """`serve` returns at once, and leaves its server in a thread, on a free loopback port."""
        from types import SimpleNamespace

        from corpusmill.serving.server import open_server

        def open_in_background(model, host, port, runtime, limits):
            server = self._open.enter_context(open_server(model, "127.0.0.1", 0, runtime, limits))
            self._open.enter_context(_running(server))
            self._ports[str(port)] = server.url.rpartition(":")[2]
            return nullcontext(SimpleNamespace(url=server.url, source=server.source, run=tuple))

        return open_in_background


@contextmanager
def _running(server):
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        yield
    finally:
        server.web.should_exit = True
        thread.join()


def _hand_over(address, *arguments):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        socket.send_fds(connection, [b"."], [0, 1, 2])
        connection.sendall(json.dumps([arguments, str(Path.cwd()), dict(os.environ)]).encode())
        connection.shutdown(socket.SHUT_WR)
        return connection.recv(1)[0]


if __name__ == "__main__":
    sys.exit(_hand_over(*sys.argv[1:]))
