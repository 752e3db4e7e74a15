"""Starting `python -m` or `python -c` as a fork of a server that has done the imports, which take most of the time.

Each command still has a process of its own, so it leaves no plug-in or patch behind. A test of signals, kills or
start-up needs a real interpreter, and uses `subprocess` itself.
"""

import atexit
import gc
import json
import os
import runpy
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from contextlib import suppress
from pathlib import Path

import preloading

ADDRESS = "ATTRIFLOW_TEST_SOCKET"
"""The environment variable that holds the server's socket. Without it, each command starts a real interpreter."""
_run_process, _execv = subprocess.run, os.execv


def run(command, cwd=None, env=None, timeout=None):
    """Do what `subprocess.run(command, capture_output=True, text=True)` does, in a fork if the command allows it."""
    if not _can_fork(command, env):
        return _run_process(command, cwd=cwd, env=env, timeout=timeout, capture_output=True, text=True)
    with tempfile.TemporaryFile("a+") as stdout, tempfile.TemporaryFile("a+") as stderr:
        status = _request(command, cwd, env, [stdout.fileno(), stderr.fileno()], timeout)
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(command, status, stdout.read(), stderr.read())


def run_instead_of_this_process():
    """Have the server run the command line of this newly started interpreter, and exit with its status."""
    os._exit(_request([sys.executable, *sys.orig_argv[1:]], None, None, [1, 2]))


class Server:
    """The process that commands fork from. It ends when the process that started it does."""

    def __init__(self):
        self.address = Path(tempfile.mkdtemp(prefix="attriflow-"), "socket")
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(self.address))
            listener.listen()
            command = [sys.executable, __file__, str(listener.fileno())]
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()])

    def close(self):
        with self._process:
            self._process.kill()
        shutil.rmtree(self.address.parent, ignore_errors=True)


def _can_fork(command, env):
    """The server's interpreter has started already, so a command with another import path needs a new one."""
    has_same_path = (env or os.environ).get("PYTHONPATH") == os.environ.get("PYTHONPATH")
    return bool(os.environ.get(ADDRESS) and _python_arguments(command) and has_same_path)


def _python_arguments(command):
    """The words from `-m` or `-c` on, or None for a command that does not start our Python in that way."""
    program, *words = map(str, command)
    words = words[1:] if words[:1] == ["-P"] else words
    return words if program == sys.executable and words[:1] in (["-m"], ["-c"]) else None


def _request(command, cwd, env, outputs, timeout=None):
    """Have the server run the command, which writes to the two descriptors in `outputs`. Returns the exit status."""
    request = [_python_arguments(command), str(Path(cwd or ".").absolute()), dict(env or os.environ)]
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(os.environ[ADDRESS])
        socket.send_fds(connection, [b"\0"], outputs)
        connection.sendall(json.dumps(request).encode() + b"\n")
        connection.settimeout(timeout)
        status = connection.recv(1)
    assert status, f"{command} was killed, or ended by os._exit"
    return status[0]


def _serve(listener):
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    gc.disable()
    preloading.for_commands()
    del sys.path[0]  # The tests' folder, whose modules would hide a plug-in's.
    gc.freeze()
    gc.enable()
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as connection:
            if os.fork() == 0:
                try:
                    listener.close()
                    _answer(connection)
                finally:
                    os._exit(0)


def _answer(connection):
    """In a new fork: become the requested command, and end as an interpreter would."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    outputs = socket.recv_fds(connection, 1, 2)[1]
    for target, descriptor in enumerate([os.open(os.devnull, os.O_RDONLY), *outputs]):
        os.dup2(descriptor, target)
    words, cwd, environment = json.loads(connection.makefile().readline())
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    os.setpgid(0, 0)
    threading.Thread(target=_die_with_test, args=[connection], daemon=True).start()
    os.execv, subprocess.run = _exec_in_place, _run_in_fork
    atexit._clear()  # The server's own clean-up.
    status = _run_python(words)
    threading._shutdown()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    connection.sendall(bytes([status]))


def _die_with_test(connection):
    """End this fork and its jobs once the test hangs up, as it does on Ctrl-C."""
    with suppress(OSError):
        connection.recv(1)
    os.killpg(0, signal.SIGKILL)


def _run_python(words):
    """Do what `python -P` does with these arguments, and return its exit status."""
    flag, *sys.argv = words
    try:
        if flag == "-m":
            runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        else:
            exec(sys.argv[0], {"__name__": "__main__"})
    except _Exec as replacement:
        words = replacement.args[0]
    except SystemExit as stop:
        if isinstance(stop.code, int | None):
            return (stop.code or 0) % 256
        print(stop.code, file=sys.stderr)
        return 1
    except BaseException:
        traceback.print_exc()
        return 1
    else:
        return 0
    return _run_python(words)


class _Exec(BaseException):
    """Ends the running module, so that another takes its place in the same process."""


def _exec_in_place(program, command):
    """Stands for `os.execv`, by which `attriflow run` becomes Snakemake."""
    if words := _python_arguments(command):
        raise _Exec(words)
    _execv(program, command)


def _run_in_fork(command, *arguments, **options):
    """Stands for `subprocess.run`, by which `attriflow rerun` starts Snakemake."""
    if arguments or options.keys() - {"cwd", "env"} or not _can_fork(command, options.get("env")):
        return _run_process(command, *arguments, **options)
    return subprocess.CompletedProcess(command, _request(command, options.get("cwd"), options.get("env"), [1, 2]))


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
