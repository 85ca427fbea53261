"""On `PYTHONPATH`, this takes from every Python process what Windows lacks, and adds its rules for files.

Only our own modules are told that the platform is Windows: the standard library and the wheels here are Linux's.
"""

import asyncio
import builtins
import ctypes
import errno
import io
import os
import re
import signal
import socket
import subprocess
import sys
import types
from contextlib import suppress
from pathlib import Path

LACKING = {
    signal: ["SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGPIPE", "SIGCHLD", "alarm", "setitimer"],
    socket: ["AF_UNIX", "TCP_USER_TIMEOUT", "SO_REUSEPORT"],
    os: ["sched_getaffinity", "sysconf", "getuid", "geteuid", "killpg", "setsid", "fork", "getloadavg", "pread"],
}
UNIMPORTABLE = ("fcntl", "grp", "pwd", "resource", "termios", "uvloop")
MEMORY_BYTES = 7 * 2**30


def called_by_us(depth=2):
    return sys._getframe(depth).f_globals.get("__name__", "").startswith("sr_")


def hide(module, names, **replaced):
    class Hiding(types.ModuleType):
        def __getattribute__(self, name):
            if name in names and called_by_us():
                raise AttributeError(f"Windows has no {module.__name__}.{name}")
            if name in replaced and called_by_us():
                return replaced[name]
            return super().__getattribute__(name)

    module.__class__ = Hiding


def import_unless_lacking(name, *arguments, real=builtins.__import__, **options):
    if name in UNIMPORTABLE and called_by_us():
        raise ModuleNotFoundError(f"Windows has no module {name}")
    return real(name, *arguments, **options)


class Loop(asyncio.SelectorEventLoop):
    def __init__(self, proactor=None):
        super().__init__()

    def lacking(self, *arguments, **options):
        raise NotImplementedError

    add_signal_handler = create_unix_connection = create_unix_server = lacking

    async def subprocess_exec(self, *arguments, creationflags=0, **options):
        return await super().subprocess_exec(*arguments, **options)


def memory_status(words):
    words[1] = MEMORY_BYTES
    return words[0] == ctypes.sizeof(words) == 64


def files_in_use():
    """Those that this process or the test has mapped, and those that this process has open."""
    for process in (os.getpid(), os.getppid()):
        maps = Path(f"/proc/{process}/maps").read_bytes().decode(errors="replace")
        yield from (line[line.index("/") :] for line in maps.splitlines() if "/" in line)
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            yield str(descriptor.readlink())


def apply_file_rules(event, arguments):
    if event in ("os.rename", "os.remove"):
        path = os.fsdecode(arguments[0])
        is_ours = path.startswith(os.environ["SR_PACKS"]) and not path.endswith(".lock")
        if is_ours and any(f"{used}/".startswith(f"{path}/") for used in files_in_use()):
            raise PermissionError(errno.EACCES, "Access is denied", path)
    elif event in ("open", "os.mkdir") and re.search(r'[<>:"|?*]', name := str(arguments[0])):
        if name.startswith(os.environ["SR_PACKS"]):
            raise OSError(errno.EINVAL, "Invalid argument", name)
    elif event == "os.symlink" and called_by_us(3):
        raise OSError(errno.EPERM, "A required privilege is not held by the client")


def text_encoding(encoding, stacklevel=2):
    """`pathlib` asks this, and Windows would answer with its code page."""
    assert encoding or not called_by_us(stacklevel), "a text file is opened with no encoding"
    return encoding or "locale"


hide(os, LACKING[os])
hide(socket, LACKING[socket])
hide(signal, LACKING[signal], SIGBREAK=signal.SIGUSR2)
hide(sys, [], platform="win32")
hide(subprocess, [], CREATE_NEW_PROCESS_GROUP=0x200)
hide(ctypes, [], windll=types.SimpleNamespace(kernel32=types.SimpleNamespace(GlobalMemoryStatusEx=memory_status)))
hide(asyncio, [], IocpProactor=object, ProactorEventLoop=Loop)
asyncio.DefaultEventLoopPolicy._loop_factory = Loop
builtins.__import__ = import_unless_lacking
io.text_encoding = text_encoding
sys.addaudithook(apply_file_rules)
