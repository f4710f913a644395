"""The content-addressed store: the only record of what has been computed."""

from corpusmill.store.artifact import Artifact, link_or_copy, write_json
from corpusmill.store.key import Key
from corpusmill.store.store import Store

__all__ = ["Artifact", "Key", "Store", "link_or_copy", "write_json"]
