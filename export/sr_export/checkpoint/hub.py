"""Downloading files from the Hugging Face Hub, and translating its client's errors."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants, errors, get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache

from sr_export.errors import ExportError

log = logging.getLogger(__name__)


class NotCachedError(ExportError):
    """HF_HUB_OFFLINE is set, and the local cache lacks a file."""


def make_not_cached_error(repo: str, name: str, revision: str | None) -> NotCachedError:
    command = f"hf download {repo} {name}" + (f" --revision {revision}" if revision else "")
    return NotCachedError(
        f"HF_HUB_OFFLINE is set, and {name} of {repo} is not in the cache ({constants.HF_HUB_CACHE}); "
        f"unset it, or fetch the file with: {command}"
    )


def find_snapshot(repo: str, config_files: Sequence[str], revision: str | None) -> Path:
    """Return a commit's cache directory, by downloading the first of `config_files` that exists."""
    for name in config_files:
        with suppress(NotCachedError):
            if config := download_file(repo, name, revision):
                return config.parent
    if constants.HF_HUB_OFFLINE:
        raise make_not_cached_error(repo, config_files[0], revision)
    raise ExportError(f"{repo} is not a local directory, and the Hub has no {config_files[0]} for it; check the name")


def has_file(repo: str, name: str, revision: str | None) -> bool:
    """Check that the file exists, without downloading it. Offline, only the cache is consulted."""
    cached = try_to_load_from_cache(repo, name, revision=revision)
    if cached is not None:
        return isinstance(cached, str)
    if constants.HF_HUB_OFFLINE:
        return name in (_read_cached_listing(repo, revision) or ())
    try:
        get_hf_file_metadata(hf_hub_url(repo, name, revision=revision), timeout=constants.HF_HUB_ETAG_TIMEOUT)
    except Exception:  # The download fails too, and either raises the cause or caches the file's absence.
        return download_file(repo, name, revision) is not None
    return True


def download_file(repo: str, name: str, revision: str | None) -> Path | None:
    """The file, from the Hub's local cache if it is there. `None` if the repository has no such file."""
    try:
        cached = try_to_load_from_cache(repo, name, revision=revision)
        is_cached_absent = cached is not None and not isinstance(cached, str)
        if is_cached_absent and constants.HF_HUB_OFFLINE:
            return None
        if cached is None:
            if constants.HF_HUB_OFFLINE:
                _require_unlisted(repo, name, revision)
                return None
            # Without a network this fails at once, where the download would retry for half a minute.
            with suppress(errors.EntryNotFoundError):  # The download then caches the file's absence.
                get_hf_file_metadata(hf_hub_url(repo, name, revision=revision), timeout=constants.HF_HUB_ETAG_TIMEOUT)
                log.log(logging.INFO if name.endswith(".safetensors") else logging.DEBUG, "Downloading %s", name)
        return Path(hf_hub_download(repo, name, revision=revision))
    except NotCachedError:
        raise
    except errors.HFValidationError as error:
        raise ExportError(
            f"{repo!r} is neither a checkpoint directory nor a hub id such as vllm-sr/d3-edge; check the path"
        ) from error
    except errors.LocalEntryNotFoundError as error:
        raise _translate_error(error.__cause__ or error, repo, name, revision) from error
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError) as error:
        raise _translate_error(error, repo, name, revision) from error
    except Exception as error:  # Which transport errors there are depends on the client's HTTP library.
        if isinstance(error, errors.EntryNotFoundError) or _get_status(error) == 404:
            return None
        raise _translate_error(error, repo, name, revision) from error


def _require_unlisted(repo: str, name: str, revision: str | None) -> None:
    listing = _read_cached_listing(repo, revision)
    if listing is None or name in listing:
        raise make_not_cached_error(repo, name, revision)


def _read_cached_listing(repo: str, revision: str | None) -> set[str] | None:
    """The names of a commit's files, which a download of a complete snapshot leaves in the cache."""
    if not hasattr(huggingface_hub, "get_cached_repo_tree"):  # The version that Optimum needs is older.
        return None
    try:
        return {file.path for file in huggingface_hub.get_cached_repo_tree(repo, revision=revision)}
    except errors.CachedRepoTreeNotFoundError:
        return None


def _get_status(error: BaseException) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _translate_error(error: BaseException, repo: str, name: str, revision: str | None) -> ExportError:
    status = _get_status(error)
    manual_hint = "or download the repository elsewhere and give its directory"
    if isinstance(error, errors.RevisionNotFoundError):
        return ExportError(f"{repo} has no revision {revision!r}; check --revision")
    if status == 403 or isinstance(error, errors.GatedRepoError):
        return ExportError(
            f"access to {repo} is forbidden (HTTP {status}); set HF_TOKEN to a token that may read it, {manual_hint}"
        )
    if status in (401, 404):
        return ExportError(
            f"{repo} is not a local directory, and was not found on the Hub (HTTP {status}); "
            "check the name, and set HF_TOKEN if the repository is private"
        )
    if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError | TimeoutError):
        return ExportError(
            f"cannot save {name} in {constants.HF_HUB_CACHE}: {error.strerror}; "
            "free disk space there, or set HF_HUB_CACHE to another directory"
        )
    cause = str(error).strip().partition("\n")[0]
    return ExportError(
        f"cannot download {name} of {repo} from {constants.ENDPOINT} ({cause or type(error).__name__}); "
        f"check the network and try again, {manual_hint}"
    )
