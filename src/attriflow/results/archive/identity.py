"""Finding the names that could reveal an archive's author, which an anonymous archive must not hold."""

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
class AuthorIdentity:
    """The names that could reveal the author of an archive, in lower case."""

    names: list[str]
    """The names to replace everywhere: those of users, hosts, commits and repositories."""
    ordinary: list[str]
    """Names that are not searched for, since replacing them would break code: short ones, numbers, words like `root`.

    They still disappear along with the folders of an absolute path.
    """

    @classmethod
    def find(cls, paths: Iterable[str], recorded: Iterable[str]) -> "AuthorIdentity":
        """Collect the names from the user's account, this host and git, and from the home folders in `paths`.

        `recorded` adds the hosts and commits that the study has recorded.
        """
        in_homes = (re.match(r"/(?:home|Users)/([^/]+)", path) for path in (*paths, str(Path.cwd())))
        users = [*_account_names(), *(match[1] for match in in_homes if match)]
        full = [*users, socket.gethostname(), os.environ.get("HOSTNAME", ""), *recorded, *_names_in_git()]
        # A host also goes by its first label, and a commit by its first characters.
        short = [name.partition(".")[0] for name in full if re.fullmatch(r"[\w-]+(\.[\w-]+)+", name)]
        short += [name[:7] for name in full if re.fullmatch(r"[0-9a-f]{8,}", name)]
        names = sorted({name.strip().lower() for name in (*full, *short)} - {""})
        words = _words_in_package()
        ordinary = [name for name in names if name in words or len(name) < _SHORTEST_NAME or name.isdecimal()]
        return cls([name for name in names if name not in ordinary], ordinary)


def _account_names() -> list[str]:
    names = [os.environ.get(variable, "") for variable in ("USER", "LOGNAME")] + [Path.home().name]
    with suppress(KeyError, OSError):  # A container may have no entry for its user.
        entry = pwd.getpwuid(os.getuid())
        names += [getpass.getuser(), entry.pw_name, entry.pw_gecos.partition(",")[0]]
    return names


def _names_in_git() -> list[str]:
    """The git user's name and e-mail address, the remote repositories, and the current commit."""

    def git_lines(*arguments: str) -> list[str]:
        try:
            process = subprocess.run(["git", *arguments], capture_output=True, text=True, errors="replace")
        except OSError:
            return []
        return [] if process.returncode else process.stdout.splitlines()

    settings = git_lines("config", "--get-regexp", r"^(user\.(name|email)|remote\..*\.url)$")
    values = [line.partition(" ")[2] for line in settings]
    # A repository is written in many ways, which all have its owner and its name.
    repositories = [match[1] for value in values if (match := re.search(r"[:/]([\w.-]+/[\w.-]+?)(\.git)?/?$", value))]
    return [*values, *repositories, *git_lines("rev-parse", "HEAD")]


def _words_in_package() -> set[str]:
    """Every word in attriflow's own source files. A user or host of such a name counts as an ordinary word."""
    files = [file for file in PACKAGE.rglob("*") if file.suffix in (".py", ".html", ".yaml")]
    return {word for file in files for word in re.findall(r"[a-z]+", file.read_text(encoding="utf-8").lower())}
