"""The user name and password of the servers that `corpusmill up` runs."""

import json
import os
import secrets
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock

from corpusmill.utils.environment import home
from corpusmill.utils.errors import InputError


@dataclass(frozen=True)
class Login:
    user: str
    password: str = field(repr=False)

    @property
    def auth_string(self) -> str:
        """Both in one string, as Prefect takes them."""
        return f"{self.user}:{self.password}"


def stack_login() -> Login:
    """This home's login. The first call generates it."""
    file = home() / "login.json"
    if not file.exists():
        _generate(file)
    cure = "Delete it, and start `corpusmill up` again for a new password."
    status = file.stat()
    if status.st_uid != os.geteuid():
        raise InputError.at(file, None, f"It belongs to another user. {cure}")
    if status.st_mode & 0o077:
        file.chmod(0o600)
    try:
        content = json.loads(file.read_text())
        return Login(content["user"], content["password"])
    except (ValueError, KeyError, TypeError):
        raise InputError.at(file, None, f"It is damaged. {cure}") from None


def _generate(file: Path) -> None:
    with FileLock(file.with_suffix(".lock")):
        if file.exists():
            return  # Another process was first.
        # Hexadecimal, so that a double click selects all of it and no shell needs quotes.
        content = {"format": 1, "user": "admin", "password": secrets.token_hex(16)}
        draft = file.with_suffix(".tmp")
        draft.unlink(missing_ok=True)
        draft.touch(0o600, exist_ok=False)
        draft.write_text(json.dumps(content))
        draft.replace(file)
