"""Exporting a model in a child process, so that the server never holds an exporter's memory."""

import asyncio
import logging
import os
import sys
from contextlib import suppress
from pathlib import Path

from sr_commands.status import INTERRUPTED
from sr_packs import store
from sr_packs.errors import PackError
from sr_service.config.model_sources import ModelSource
from sr_service.config.settings import ProcessSettings

log = logging.getLogger(__name__)

_STANDARD_ERROR = 2
_STOP_SECONDS = 2


async def export(source: ModelSource, process: ProcessSettings, portable: bool) -> Path:
    # A terminal shows the child's progress bars. A JSON log gets its lines as records.
    relayed = process.log_format == "json"
    child = await asyncio.create_subprocess_exec(
        *_command(source, portable),
        env=_environment(process, progress_bars=not relayed),
        stdout=asyncio.subprocess.PIPE if relayed else _STANDARD_ERROR,  # The standard output is for answers.
        stderr=asyncio.subprocess.STDOUT if relayed else None,
    )
    last_line = "the log has its message"
    try:
        while child.stdout and (line := await child.stdout.readline()):
            last_line = line.decode(errors="replace").rstrip()
            log.info("%s", last_line)
        status = await child.wait()
        if status == INTERRUPTED:
            # Ctrl-C reaches this process too, which then cancels this call. That is no failure to report.
            await asyncio.sleep(_STOP_SECONDS)
    finally:
        if child.returncode is None:
            await _stop(child)
    pack = None if status else store.find(source.argument)
    if pack is None:
        raise PackError(f"the export of {source.argument} ended with status {status}; {last_line}")
    return pack


async def _stop(child: asyncio.subprocess.Process) -> None:
    if sys.platform == "win32":  # `terminate` allows no clean-up there, so the child gets time to act on Ctrl-C.
        with suppress(TimeoutError):
            await asyncio.wait_for(child.wait(), _STOP_SECONDS)
    with suppress(ProcessLookupError):
        child.terminate()
    await child.wait()


def _command(source: ModelSource, portable: bool) -> list[str]:
    command = [sys.executable, "-Pm", "sr_export"]
    if source.revision:
        command.append(f"--revision={source.revision}")
    if portable:
        command.append("--target=portable")
    return [*command, "--", source.argument]


def _environment(process: ProcessSettings, progress_bars: bool) -> dict[str, str]:
    environment = dict(os.environ)
    if process.offline:
        environment["HF_HUB_OFFLINE"] = "1"
    if process.cache_dir:
        environment["HF_HUB_CACHE"] = process.cache_dir
    if not progress_bars:
        environment["PYTHONIOENCODING"] = "utf-8"  # Its lines are read as that, whatever the code page.
        environment["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    return environment
