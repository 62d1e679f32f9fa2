"""Checkpoints from the Hugging Face hub, kept in the hub's own cache.

That cache's layout is documented, and reading it here keeps the hub client, which is slow to
import and goes online when it can, out of every start but the first.
"""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from convlet.errors import ConvletError, NotDownloaded
from convlet.formats.checkpoint_files import CONFIG, INDEX, PREPROCESSOR, WEIGHTS, shards
from convlet.system.cache import user_directory
from convlet.system.text import read_text

_ANSWER_SECONDS = 5
_WORD = r"\w[\w.-]{0,127}"
_NAME = re.compile(rf"hf:({_WORD}/{_WORD})(?:@({_WORD}(?:/{_WORD})*))?", re.ASCII)


@dataclass(frozen=True)
class HubName:
    repository: str
    revision: str = "main"

    @classmethod
    def parse(cls, text: str) -> "HubName":
        if not (match := _NAME.fullmatch(text)):
            raise ConvletError(
                f"{text!r} is not of the form hf:owner/name or hf:owner/name@revision"
            )
        return cls(match[1], match[2] or "main")

    def __str__(self) -> str:
        return f"hf:{self.repository}" + (f"@{self.revision}" if self.revision != "main" else "")


def checkpoint(name: HubName, download: bool, any_architecture: bool = False) -> Path:
    """The weights or their index, with the configuration in a folder named after the commit."""
    config = fetch(name, CONFIG, download)
    if (weights := _cached_weights(config)) and _preprocessor_is_resolved(config):
        return weights
    if not any_architecture:
        from convlet.formats import hub

        hub.check(config)  # before the long download
    if not download:
        raise _not_downloaded(name)
    # By commit, in case the branch has moved since the configuration came.
    pinned = HubName(name.repository, config.parent.name)
    if not _preprocessor_is_resolved(config):
        _download(pinned, PREPROCESSOR)
    if not (weights := _download(pinned, WEIGHTS) or _download(pinned, INDEX)):
        raise ConvletError(
            f"{name} has no {WEIGHTS}, and pickled weights are never opened. If you trust it, "
            "load it in PyTorch, save it as safetensors, and give that folder."
        )
    for shard in shards(weights):
        fetch(pinned, shard.name, download)
    return weights


def fetch(name: HubName, file: str, download: bool) -> Path:
    """One file of a repository. The network is used only if the file is not here yet."""
    root = _cache() / "--".join(["models", *name.repository.split("/")])
    reference = root / "refs" / name.revision
    commit = read_text(reference).strip() if os.path.isfile(reference) else name.revision
    if os.path.isfile(path := root / "snapshots" / commit / file):
        return path
    if not download:
        raise _not_downloaded(name)
    if not (downloaded := _download(name, file)):
        raise ConvletError(
            f"downloading {file} of {name} failed: the repository has no such file. "
            "Export the model to ONNX and give that file."
        )
    return downloaded


def _cache() -> Path:
    home = os.environ.get("HF_HOME") or user_directory() / "huggingface"
    chosen = os.environ.get("HF_HUB_CACHE") or os.environ.get("HUGGINGFACE_HUB_CACHE")
    folder = chosen or os.path.join(home, "hub")
    return Path(os.path.expandvars(os.path.expanduser(folder))).absolute()


def _cached_weights(config: Path) -> Path | None:
    present = filter(Path.is_file, map(config.with_name, (WEIGHTS, INDEX)))
    return next((path for path in present if all(map(Path.is_file, shards(path)))), None)


def _preprocessor_is_resolved(config: Path) -> bool:
    """The file is here, or known not to exist, or not needed: timm has no such file."""
    known_missing = config.parents[2] / ".no_exist" / config.parent.name / PREPROCESSOR
    return (
        config.with_name(PREPROCESSOR).is_file()
        or known_missing.exists()
        or '"model_type"' not in read_text(config)
    )


def _not_downloaded(name: HubName) -> NotDownloaded:
    return NotDownloaded(f"{name} is not downloaded yet. Run `convlet inspect {name}` to fetch it.")


def _check_connection(name: HubName, file: str) -> None:
    """Makes one request, to fail fast: without a network, a download retries for 30 seconds."""
    from huggingface_hub import constants, errors, get_hf_file_metadata, hf_hub_url

    chosen = "HF_HUB_ETAG_TIMEOUT" in os.environ
    seconds = constants.HF_HUB_ETAG_TIMEOUT if chosen else _ANSWER_SECONDS
    url = hf_hub_url(name.repository, file, revision=name.revision)
    with suppress(errors.HfHubHTTPError):  # any answer will do
        get_hf_file_metadata(url, timeout=seconds)


def _download(name: HubName, file: str) -> Path | None:
    """None if the repository has no such file."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import errors, hf_hub_download

    try:
        _check_connection(name, file)
        return Path(
            hf_hub_download(name.repository, file, revision=name.revision, cache_dir=_cache())
        )
    except errors.RemoteEntryNotFoundError:
        return None
    except errors.RevisionNotFoundError:
        cause = "the repository has no such revision. Check what follows the @."
    except errors.GatedRepoError:
        cause = (
            "the repository is gated. Accept its terms on its page on the hub, and set HF_TOKEN "
            "to a token of that account."
        )
    except errors.RepositoryNotFoundError:
        cause = "there is no such public repository. Check the name, or set HF_TOKEN."
    except Exception as error:  # the client passes on the errors of whichever HTTP library it has
        if isinstance(error, OSError) and error.filename:
            cause = f"{error}. Set HF_HOME to a writable folder with enough room."
        else:
            detail = str(error.__cause__ or error).strip().partition("\n")[0]
            cause = (
                f"{detail.rstrip('.')}. Check the name and the connection (HTTPS_PROXY, "
                "HF_ENDPOINT and HF_HUB_ETAG_TIMEOUT apply), or run "
                f"`hf download {name.repository} --local-dir FOLDER` "
                "on another machine and give that folder as the model."
            )
    raise ConvletError(f"downloading {file} of {name} failed: {cause}")
