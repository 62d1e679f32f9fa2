"""The served models: those named at the start, and those of a watched folder."""

import asyncio
from collections.abc import Iterable
from pathlib import Path

from prometheus_client.metrics_core import GaugeMetricFamily, Metric

from convlet.errors import ConvletError
from convlet.loading.options import DEFAULT_MODEL
from convlet_service.core.models.entry import Compiler, Entry
from convlet_service.core.models.folders import Stamp, model_folders, stamp
from convlet_service.core.pool.supervisor import Pool
from convlet_service.errors import Refusal, quote
from convlet_service.logs import fields, log
from convlet_service.metrics import Metrics, layers
from convlet_service.settings import Settings


class Registry:
    def __init__(self, settings: Settings, pool: Pool, metrics: Metrics) -> None:
        self._settings, self._pool, self._metrics = settings, pool, metrics
        self._compiler = Compiler()
        options = settings.load_options
        self._folder_options = options.only(lambda option: option.every_model)
        names = settings.model or ([] if settings.models else [DEFAULT_MODEL])
        self._named = [Entry(name, options) for name in dict.fromkeys(names)]
        self._watched: dict[str, Entry] = {}
        self._missing: set[str] = set()
        if settings.models and not settings.models.is_dir():
            raise ConvletError(f"{settings.models} is not a folder. Give one to --models.")
        self._add(self._scan() or {})
        if not self.entries:
            log.warning(f"{settings.models} has no <id>/model.toml yet. Try `convlet add`.")
        self._at_start = self.entries
        for entry in self.entries:
            self._load(entry)

    @property
    def entries(self) -> list[Entry]:
        return sorted([*self._named, *self._watched.values()], key=lambda entry: entry.id)

    @property
    def ready(self) -> bool:
        return any(entry.version for entry in self.entries)

    def default(self) -> Entry | None:
        """A broken or half-copied newcomer does not take the default from an only model."""
        entries = self.entries
        if self._settings.default_model:
            return next((e for e in entries if e.id == self._settings.default_model), None)
        usable = [e for e in entries if e.version or (not e.error and e in self._at_start)]
        return (usable or entries)[0] if len(usable or entries) == 1 else None

    def find(self, name: str | None) -> Entry:
        name, entries = name or self._settings.default_model, self.entries
        if entry := next((e for e in entries if e.id == name), None) if name else self.default():
            return entry
        if not (name or entries) or (name and any(not e.version for e in self._named)):
            raise Refusal("not_ready", "No such model is loaded yet. See /models.")
        known = ", ".join(entry.id for entry in entries) or "none"
        if name:
            raise Refusal("unknown_model", f"There is no model {quote(name)}. Served: {known}.")
        raise Refusal("model_required", f"Say which model, as in ?model=<id>. Served: {known}.")

    async def watch(self) -> None:
        """Runs for ever, unless a model that was asked for by name cannot be served."""
        await asyncio.gather(self._check_named(), self._poll())

    async def _check_named(self) -> None:
        for entry in self._named:
            while not entry.version:
                if entry.error:
                    raise ConvletError(entry.error)
                await asyncio.sleep(0.05)
        ids = [entry.id for entry in self.entries]
        if twice := [entry.id for entry in self._named if ids.count(entry.id) > 1]:
            raise ConvletError(f"two models have the id {twice[0]!r}. Rename one.")
        default = self._settings.default_model
        if default and default not in ids and not self._settings.models:
            raise ConvletError(f"CONVLET_DEFAULT_MODEL is {default!r}, not one of {ids}.")

    async def _poll(self) -> None:
        while self._settings.models or any(e.paths or not e.version for e in self._named):
            await asyncio.sleep(self._settings.watch_interval)
            # In a thread, because a network mount may hang.
            folders, stamps = await asyncio.to_thread(self._look, self.entries)
            if folders is not None:
                self._remove(folders)
                self._add(folders)
            for entry in self.entries:
                if stamps.get(entry) and entry.is_due(stamps[entry]):
                    self._load(entry)
        await asyncio.Future()  # nothing that could change is on this machine

    def _look(self, entries: list[Entry]) -> tuple[dict[str, Path] | None, dict[Entry, Stamp]]:
        return self._scan(), {entry: stamp(*entry.paths) for entry in entries}

    def _scan(self) -> dict[str, Path] | None:
        """None if the folder cannot be read, which changes nothing: it may be being remounted."""
        try:
            found = model_folders(self._settings.models) if self._settings.models else {}
        except OSError:
            return None
        return {id: path for id, path in found.items() if id in self._watched or stamp(path)}

    def _add(self, folders: dict[str, Path]) -> None:
        named = {entry.id for entry in self._named}
        for id in sorted(folders.keys() - self._watched.keys() - named):
            self._watched[id] = Entry(str(folders[id].absolute()), self._folder_options, id)

    def _remove(self, folders: dict[str, Path]) -> None:
        """After two looks, so that replacing a folder by two renames leaves no gap."""
        missing = self._watched.keys() - folders.keys()
        for id in missing & self._missing:
            entry = self._watched.pop(id)
            if entry.loading:
                entry.loading.cancel()
            if entry.version:
                self._pool.retire(entry.version)
            entry.version, entry.error = None, "its folder was removed"
            self._metrics.remove_model(id)
            log.info(f"Removed {id}.", extra=fields(model=id))
        self._missing = missing

    def _load(self, entry: Entry) -> None:
        async def load() -> None:
            await entry.load(self._compiler, self._pool)
            if entry.version:
                self._metrics.add_model(entry.id)

        entry.loading = asyncio.create_task(load())

    def collect(self) -> Iterable[Metric]:
        ready = GaugeMetricFamily("convlet_model_ready", "1 if it serves.", labels=["model"])
        failed = GaugeMetricFamily(
            "convlet_model_load_failed", "1 if its newest files did not load.", labels=["model"]
        )
        info = GaugeMetricFamily(
            "convlet_model_info",
            "The version that serves.",
            labels=["model", "version", "precision"],
        )
        times = layers.family()
        for entry in self.entries:
            version = entry.version
            ready.add_metric([entry.id], version is not None)
            failed.add_metric([entry.id], entry.error is not None)
            if version:
                info.add_metric([entry.id, version.prepared.version, version.prepared.precision], 1)
                version.times.add_to(times, entry.id)
        return ready, failed, info, times
