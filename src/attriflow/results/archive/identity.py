"""What could give an archive's author away."""

import getpass
import os
import pwd
import re
import socket
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from attriflow.cache.code_hashes import PACKAGE

_SHORTEST_NAME = 3


@dataclass
class Identity:
    names: list[str]
    """Of users and hosts, and commits and repositories."""
    ordinary: list[str]
    """Names like `root` or `max`, which attriflow's own files use as words. Replacing those would break code."""

    @classmethod
    def find(cls, paths: Iterable[str], known: Iterable[str]) -> "Identity":
        """`paths` may lie in someone's home, and `known` are the hosts and commits that the study has recorded."""
        homes = [
            found[1] for path in (*paths, str(Path.cwd())) if (found := re.match(r"/(?:home|Users)/([^/]+)", path))
        ]
        given = [*_accounts(), *homes, socket.gethostname(), os.environ.get("HOSTNAME", ""), *known, *_from_git()]
        # A host also goes by its first label, and a commit by its first characters.
        short = [name.partition(".")[0] for name in given if re.fullmatch(r"[\w-]+(\.[\w-]+)+", name)]
        short += [name[:7] for name in given if re.fullmatch(r"[0-9a-f]{8,}", name)]
        names, words = sorted({name.strip().lower() for name in (*given, *short)} - {""}), _own_words()
        ordinary = [name for name in names if name in words or len(name) < _SHORTEST_NAME or name.isdecimal()]
        return cls([name for name in names if name not in ordinary], ordinary)


def _accounts() -> list[str]:
    names = [os.environ.get(variable, "") for variable in ("USER", "LOGNAME")] + [Path.home().name]
    with suppress(KeyError, OSError):  # A container may have no entry for its user.
        names += [getpass.getuser(), (entry := pwd.getpwuid(os.getuid())).pw_name, entry.pw_gecos.partition(",")[0]]
    return names


def _from_git() -> list[str]:
    def answers(*arguments: str) -> list[str]:
        try:
            done = subprocess.run(["git", *arguments], capture_output=True, text=True, errors="replace")
        except OSError:
            return []
        return [] if done.returncode else done.stdout.splitlines()

    settings = answers("config", "--get-regexp", r"^(user\.(name|email)|remote\..*\.url)$")
    values = [line.partition(" ")[2] for line in settings]
    # A repository is written in many ways, which all have its owner and its name.
    repositories = [found[1] for value in values if (found := re.search(r"[:/]([\w.-]+/[\w.-]+?)(\.git)?/?$", value))]
    return [*values, *repositories, *answers("rev-parse", "HEAD")]


def _own_words() -> set[str]:
    files = [file for file in PACKAGE.rglob("*") if file.suffix in (".py", ".html", ".yaml")]
    return {word for file in files for word in re.findall(r"[a-z]+", file.read_text(encoding="utf-8").lower())}
