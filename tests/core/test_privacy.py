"""Who can read the home, and the login in it."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from corpusmill.store import Key, Store
from corpusmill.utils.errors import InputError
from corpusmill.utils.login import stack_login


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def store_a_corpus():
    Store.from_environment().ensure(Key("step", 1, {}), lambda folder: (folder / "rows").touch())


@pytest.mark.parametrize("kind", ["new", "existing", "link", "dangling link"])
def test_the_first_use_makes_the_home_private(tmp_path, monkeypatch, kind):
    folder = named = tmp_path / "disk" / "home"
    if kind in ("existing", "link"):
        (folder / "store").mkdir(parents=True)
    if "link" in kind:
        named = tmp_path / "link"
        named.symlink_to(folder)
    monkeypatch.setenv("CORPUSMILL_HOME", str(named))
    store_a_corpus()
    assert (mode(folder), mode(folder.parent)) == (0o700, 0o755)


@pytest.mark.parametrize("name", [".", "~"])
def test_a_home_with_other_uses_keeps_its_mode_and_hides_our_folders(tmp_path, monkeypatch, name):
    folder = tmp_path / "mine"
    (folder / "store").mkdir(parents=True)
    (folder / "public").mkdir()
    monkeypatch.setenv("CORPUSMILL_HOME", name)
    if name == "~":
        monkeypatch.setenv("HOME", str(folder))
    else:
        monkeypatch.chdir(folder)
    store_a_corpus()
    # As the processes of `up` see it.
    monkeypatch.setenv("CORPUSMILL_HOME", str(folder))
    monkeypatch.chdir(tmp_path)
    store_a_corpus()
    assert (mode(folder), mode(folder / "public")) == (0o755, 0o755)
    assert {mode(folder / ours) for ours in ("store", "mlflow", "prefect", "logs")} == {0o700}


def test_a_home_that_cannot_be_closed_works_with_one_warning(tmp_path, monkeypatch, caplog):
    def refuse(path, _):
        raise PermissionError(f"{path} is another user's")

    (tmp_path / "volume" / "store").mkdir(parents=True)
    monkeypatch.setenv("CORPUSMILL_HOME", str(tmp_path / "volume"))
    monkeypatch.setattr(Path, "chmod", refuse)
    store_a_corpus()
    store_a_corpus()
    assert caplog.text.count("Other users may be able to read your data") == 1
    assert mode(tmp_path / "volume" / "mlflow") == 0o700


def test_the_login_is_generated_once_and_kept_private(private_home):
    file = private_home / "login.json"
    with ThreadPoolExecutor(8) as pool:
        (login,) = set(pool.map(lambda _: stack_login(), range(8)))
    assert mode(file) == 0o600
    assert login.password not in repr(login)

    file.chmod(0o644)
    assert stack_login() == login
    assert mode(file) == 0o600

    file.write_text("{")
    with pytest.raises(InputError, match=r"login\.json: It is damaged\. Delete it"):
        stack_login()
    file.unlink()
    assert stack_login() != login
