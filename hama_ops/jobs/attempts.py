"""What the tries of one task share, so that they read the same versions and publish once.

A draft is marked with the task's key before it is published, so no moment exists at which a result
is stored and a retry cannot tell.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from hama_ops.errors import InputError

if TYPE_CHECKING:
    from hama_ops.storage import Catalog, Draft, Version

NOTE = "attempt"
RESULT = "result"  # the job's own output; whatever else it saves is told apart by a count
CLOCK_SECONDS = 86400  # by which the clocks of two machines may differ


@dataclass
class Attempt:
    key: str
    since: float  # when the first try began, in seconds since 1970
    origin: dict[str, Any] = field(default_factory=dict)  # who runs it, kept with its results
    memory: dict[str, Any] = field(default_factory=dict)  # JSON that outlives a try
    keep_memory: Callable[[], None] = lambda: None
    result_notes: dict[str, Any] | None = None  # set once the job's own output is about to be saved
    _earlier: list[str] = field(default_factory=list)
    _drafts: list[Draft] = field(default_factory=list)
    _saves: Counter[str] = field(default_factory=Counter)
    _loads: Counter[str] = field(default_factory=Counter)

    @property
    def published(self) -> list[str]:
        """The versions that this try and the earlier ones have published, in order."""
        return self._earlier + [draft.version.uri for draft in self._drafts if draft.version]

    def remember(self, **values: Any) -> None:
        self.memory.update(values)
        self.keep_memory()

    def exact(self, name: str, resolve: Callable[[str], str]) -> str:
        """The version that an input's name stood for at the first try."""
        versions = self.memory.get("versions", {})
        if name not in versions and (uri := resolve(name)) != name:
            self.remember(versions=(versions := {**versions, name: uri}))
        return versions.get(name, name)

    def loaded(self, name: str, resolve: Callable[[], str]) -> str:
        """The version that this load of a name gave at the first try.

        Loads are counted, since a function may save a name and then load it again.
        """
        from hama_ops.storage import parse_name

        plain, number = parse_name(name)
        if number is not None:
            return name
        self._loads[plain] += 1
        return self.exact(f"load {self._loads[plain]} of {plain}", lambda _: resolve())

    def finished(self, catalog: Catalog, name: str) -> tuple[Version, dict[str, Any]] | None:
        """The job's own output and its annotations, if an earlier try has published it."""
        if found := self._find(catalog, name, RESULT):
            self._earlier = [*found[1][NOTE]["published"], found[0].uri]
        return found

    def admit(self, catalog: Catalog, draft: Draft) -> Version | None:
        """Mark a draft, or give the version that takes its place. The name's lock is held."""
        from hama_ops.storage.records import encode

        self._saves[draft.name] += 1
        part = RESULT if self.result_notes else self._saves[draft.name]
        if found := self._find(catalog, draft.name, part):
            self._earlier.append(found[0].uri)
            return found[0]
        self.remember(saves=[*self.memory.get("saves", []), [draft.name, part]])
        mark = {**self.origin, "key": f"{self.key}/{part}", "published": self.published}
        for key, value in {NOTE: mark, **(self.result_notes or {})}.items():
            catalog.store.annotate(draft.blocks.object_id, key, encode([key, value]))
        self._drafts.append(draft)
        return None

    def recall(self, catalog: Catalog) -> None:
        """Add to `published` what earlier tries did, and this one saw no need to save again."""
        saves = self.memory.get("saves", [])
        for name, part in reversed(saves[: len(saves) - len(self._drafts)]):
            found = self._find(catalog, name, part)
            if found and found[0].uri not in self.published:
                self._earlier.insert(0, found[0].uri)

    def _find(
        self, catalog: Catalog, name: str, part: int | str
    ) -> tuple[Version, dict[str, Any]] | None:
        try:
            history = catalog.history(name)
        except InputError:  # nothing has that name
            return None
        for version in reversed(history):
            if version.created.timestamp() < self.since - CLOCK_SECONDS:
                break
            with suppress(InputError):  # it was removed meanwhile
                notes = catalog.annotations(version.uri)
                if notes.get(NOTE, {}).get("key") == f"{self.key}/{part}":
                    return version, notes
        return None
