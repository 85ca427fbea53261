"""Each check gives a `Result` for one core."""

import json
import re
import signal
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import httpx

import sr_packs
from sr_packs import store
from tests.emulation import guest
from tests.samples import REQUEST, assert_close, probabilities
from tests.serving import serve

_GUEST = ("-m", guest.__name__)
# The masks and bits of SDOT and UDOT, of two vectors and by element. QEMU's disassembler does not know their names.
_DOT_PRODUCTS = ((0x9FE0FC00, 0x0E809400), (0x9FC0F400, 0x0F80E000))


@dataclass(frozen=True)
class Result:
    note: str = ""
    error: str | None = None


def imports_and_answers(core, packs):
    """The result of importing the servers, and then one for each pack."""
    imported, *answered = _ask_guest(core.python(), [guest.IMPORTS, *packs])
    if "error" not in imported and (core.has not in imported["extensions"] or core.lacks in imported["extensions"]):
        imported["error"] = f"it should have {core.has} and lack {core.lacks}, and has {imported['extensions']}"
    return [Result(error=imported.get("error")), *map(_answered, answered)]


def dot_products(core, pack):
    """ONNX Runtime does not say which kernels it chose, so QEMU lists the instructions that it met."""
    with tempfile.NamedTemporaryFile("r") as log:
        (reply,) = _ask_guest(core.python("-d", "in_asm", "-D", log.name), [pack])
        words = [int(word, 16) for word in re.findall(r"^0x\w+: +([0-9a-f]{8}) ", log.read(), re.MULTILINE)]
    used = any(word & mask == bits for word in words for mask, bits in _DOT_PRODUCTS)
    if "error" in reply:
        return _answered(reply)
    if not words or used != (core.has == "ASIMDDP"):
        return Result(error=f"of {len(words)} instructions, {'some' if used else 'none'} were dot products")
    return Result("used" if used else "not used")


def serving(core, pack):
    """A worker on that core answers over HTTP as the pack does here."""
    wanted = probabilities(sr_packs.load(pack, threads=1).system_one(**REQUEST))
    try:
        with serve(pack, "--threads=1", command=[*core.python(), "-m", "sr_service"]) as server:
            reply = server.http.post("/v1/systemone", json=REQUEST).raise_for_status()
        assert_close(probabilities(reply.json()), wanted)
    except (AssertionError, httpx.HTTPError) as error:
        return Result(error=str(error))
    return Result()


def exporting(core, checkpoint, made_here, *flags):
    """A pack made on that core gives its own known answers here, and those of the pack that was made here."""
    with tempfile.TemporaryDirectory() as folder:
        pack = Path(folder, "pack")
        command = [*core.python(), "-m", "sr_export", checkpoint, "--output", pack, *flags]
        ended = subprocess.run(command, capture_output=True, text=True)
        if ended.returncode:
            return Result(error=_death(ended))
        try:
            model = sr_packs.load(pack, threads=1)
            share = max(
                guest.share_of_tolerance(model, known) for known in store.read_manifest(made_here).known_answers
            )
        except sr_packs.PackError as error:
            return Result(error=str(error))
    return _answered({"share": share})


def _ask_guest(python, checks):
    """A check that kills the process fails, and a new process takes the rest."""
    replies = []
    while waiting := checks[len(replies) :]:
        ended = subprocess.run([*python, *_GUEST, *waiting], capture_output=True, text=True)
        lines = ended.stdout.splitlines()
        replies += map(json.loads, lines)
        if len(lines) < len(waiting):
            replies.append({"error": _death(ended)})
        elif ended.returncode:
            replies[-1] = {"error": _death(ended)}
    return replies


def _answered(reply):
    if "error" in reply:
        return Result(error=reply["error"])
    if not reply["share"] <= 1:  # Written this way so that a NaN fails.
        return Result(error=f"a known answer is off by {reply['share']:.2g} times its tolerance")
    return Result(f"{reply['share']:.1%}")


def _death(ended):
    cause = signal.Signals(-ended.returncode).name if ended.returncode < 0 else f"status {ended.returncode}"
    return f"the process ended with {cause}\n{ended.stderr[-2000:]}"
