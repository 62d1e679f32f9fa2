"""The served models: those named at the start, and those of a watched folder."""

import asyncio
from pathlib import Path

from convlet.errors import ConvletError
from convlet.loading.manifest import FILE_NAME
from convlet.loading.options import DEFAULT_MODEL
from convlet_service.core.models.compiler import Compiler
from convlet_service.core.models.entry import ServedModel
from convlet_service.core.models.folders import Stamp, model_folders, stamp
from convlet_service.core.pool.supervisor import WorkerPool
from convlet_service.errors import RequestError, quote
from convlet_service.logs import fields, log
from convlet_service.metrics import Metrics
from convlet_service.settings import Settings


class Registry:
    def __init__(self, settings: Settings, pool: WorkerPool, metrics: Metrics) -> None:
        self._settings, self._pool, self._metrics = settings, pool, metrics
        self._compiler = Compiler(settings.compile_timeout)
        options = settings.load_options
        self._folder_options = options.only(lambda option: option.every_model)
        names = settings.model or ([] if settings.models else [DEFAULT_MODEL])
        self._named = [ServedModel(name, options) for name in dict.fromkeys(names)]
        self._watched: dict[str, ServedModel] = {}
        self._missing: set[str] = set()
        self._problems: set[str] = set()
        if settings.models and not settings.models.is_dir():
            raise ConvletError(f"{settings.models} is not a folder. Give one to --models.")
        self._add(self._scan() or {})
        if settings.models and not self._watched and (settings.models / FILE_NAME).is_file():
            log.warning(
                f"{settings.models} is one model's folder. Give it to --model, or give its parent "
                "to --models."
            )
        elif not self.entries:
            log.warning(f"{settings.models} has no <id>/model.toml yet. Try `convlet add`.")
        self._at_start = self.entries
        for entry in self.entries:
            self._load(entry)

    @property
    def entries(self) -> list[ServedModel]:
        return sorted([*self._named, *self._watched.values()], key=lambda entry: entry.id)

    @property
    def ready(self) -> bool:
        return any(entry.state == "ready" for entry in self.entries)

    def default(self) -> ServedModel | None:
        """The model for requests that name none. Broken or half-copied additions do not count."""
        entries = self.entries
        if self._settings.default_model:
            return next((e for e in entries if e.id == self._settings.default_model), None)
        usable = [e for e in entries if e.version or (not e.error and e in self._at_start)]
        return (usable or entries)[0] if len(usable or entries) == 1 else None

    def find(self, name: str | None) -> ServedModel:
        name = name or self._settings.default_model
        if name in self._watched:
            return self._watched[name]
        entries = self.entries
        if entry := next((e for e in entries if e.id == name), None) if name else self.default():
            return entry
        if not (name or entries) or (name and any(not e.version for e in self._named)):
            raise RequestError("not_ready", "No such model is loaded yet. See /models.")
        known = ", ".join(entry.id for entry in entries) or "none"
        if name:
            raise RequestError(
                "unknown_model", f"There is no model {quote(name)}. Served: {known}."
            )
        raise RequestError(
            "model_required", f"Say which model, as in ?model=<id>. Served: {known}."
        )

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
        while True:
            await asyncio.sleep(self._settings.watch_interval)
            try:
                await self._follow_changes()
            except Exception:
                log.exception("Looking at the models' files failed, and will be tried again.")

    async def _follow_changes(self) -> None:
        # In a thread, because a network mount may hang.
        folders, stamps = await asyncio.to_thread(self._inspect_files, self.entries)
        if folders is not None:
            self._remove(folders)
            self._add(folders)
        present = [entry for id, entry in self._watched.items() if id in (folders or ())]
        for entry in (*self._named, *present):
            if entry in stamps and entry.is_due(stamps[entry]):
                self._load(entry)

    def _inspect_files(
        self, entries: list[ServedModel]
    ) -> tuple[dict[str, Path] | None, dict[ServedModel, Stamp]]:
        return self._scan(), {entry: stamp(*entry.paths) for entry in entries}

    def _scan(self) -> dict[str, Path] | None:
        """The model folders, or None if their parent cannot be read: it may be being remounted."""
        if not (root := self._settings.models):
            return {}
        try:
            found, problems = model_folders(root)
        except OSError as error:
            self._warn_once({f"Cannot read {root}: {error.strerror}. Its models serve on."})
            return None
        self._warn_once(problems)
        return {id: path for id, path in found.items() if id in self._watched or stamp(path)}

    def _warn_once(self, problems: set[str]) -> None:
        """Logs each problem once, for as long as it lasts."""
        for message in sorted(problems - self._problems):
            log.warning("%s", message)
        self._problems = problems

    def _add(self, folders: dict[str, Path]) -> None:
        named = {entry.id for entry in self._named}
        for id in sorted(folders.keys() - self._watched.keys() - named):
            self._watched[id] = ServedModel(str(folders[id].absolute()), self._folder_options, id)

    def _remove(self, folders: dict[str, Path]) -> None:
        """Removes models only if missing at two polls, since a swap by renames leaves a gap."""
        missing = self._watched.keys() - folders.keys()
        for id in missing & self._missing:
            self._watched.pop(id).close(self._pool)
            self._metrics.remove_model(id)
            log.info(f"Removed {id}.", extra=fields(model=id))
        self._missing = missing

    def _load(self, entry: ServedModel) -> None:
        entry.loading = asyncio.create_task(entry.load(self._compiler, self._pool, self._metrics))
