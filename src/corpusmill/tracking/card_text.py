"""Writes a model card as a version's description, and reads it back."""

import re
import textwrap
from typing import Any

import yaml

from corpusmill.data.roles import ALL_ROLES
from corpusmill.tracking.log_lines import MAX_DESCRIPTION_LENGTH
from corpusmill.tracking.model_card import MODEL_CARD
from corpusmill.tracking.version import Version

_OPENING = "Model card:\n\n"
_CUT = f"\n\nThe rest is in `{MODEL_CARD}`, among the version's files."
_SHOWN = re.compile(rf"{_OPENING}((?:\n*    .*)+)(?:{re.escape(_CUT)})?")
_SETTINGS = "\nsettings:\n"
_INCOMPLETE = "note: This card was restored from the version's description, which lacks its end.\n"


def as_description(card: str) -> str:
    # A description is Markdown, where an indented block shows every character as it is.
    return shortened(_OPENING + textwrap.indent(card, "    "), MAX_DESCRIPTION_LENGTH)


def shortened(description: str, length: int) -> str:
    """Drop the last lines of the card until the description fits. Other text stays whole."""
    found = _SHOWN.search(description)
    if len(description) <= length or not found:
        return description
    above, below = description[: found.start(1)], description[found.end() :]
    room = max(length - len(above + _CUT + below), 0)
    return above + found[1][:room].rpartition("\n")[0] + _CUT + below


def own_card(version: Version, in_folder: str | None) -> str | None:
    """The version's card: the one in its folder or, if that was overwritten, its description."""
    if is_own(version, in_folder):
        return in_folder
    shown, was_cut, _ = version.description.partition(_OPENING)[2].partition(_CUT)
    card = textwrap.dedent(shown)
    if was_cut:
        card = _completed(card, in_folder or "")
    return card if is_own(version, card) else None


def is_own(version: Version, card: str | None) -> bool:
    return card is not None and _parse(card).get("digest") == version.digest


def train_files(card: str | None) -> dict[str, dict[str, int]]:
    """For each corpus, the rows of each train file. Line-aligned files count as one."""
    content, found = _parse(card or ""), {}
    for corpus, splits in (content.get("data") or {}).items():
        files = splits.get("train", [])
        split_settings = content.get("settings", {}).get("data", {}).get(corpus, {}).get("train")
        if files and not split_settings:
            continue  # Without the settings, nothing says which files are line-aligned.
        roles = [role for role in ALL_ROLES if role in (split_settings or ())]
        # Line-aligned data has one file for each role, and one for each word feature.
        per_role = [len(split_settings[role]) if role == "features" else 1 for role in roles]
        size = sum(per_role) or 1
        found[corpus] = {
            " + ".join(file["file"] for file in files[at : at + size]): files[at]["rows"]
            for at in range(0, len(files), size)
        }
    return found


def _completed(beginning: str, overwritten_by: str) -> str:
    """Add the settings of the overwriting card, which came from a retry and so are the same."""
    head, reached_settings, _ = beginning.partition(_SETTINGS)
    if not reached_settings:
        # The last entry, such as a corpus with its files, may be cut anywhere.
        head = head[: max((at.start() for at in re.finditer(r"\n(  )?\w", head)), default=0)]
    _, has_settings, settings = overwritten_by.partition(_SETTINGS)
    card = head + (_SETTINGS + settings if has_settings else "\n")
    return card if reached_settings and has_settings else card + _INCOMPLETE


def _parse(card: str) -> dict[str, Any]:
    try:
        content = yaml.safe_load(card)
    except yaml.YAMLError:
        return {}
    return content if isinstance(content, dict) else {}
