"""Every setting of a worker. Its flag, its environment variable and its key in a models file all come from here."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from sr_packs.model import BATCH_ROWS, LoadOptions
from sr_service.config.validation import Count, Port, Size


def _about(text: str) -> Meta:
    return Meta(description=text)


Amount = Annotated[float, Meta(ge=0, le=10**9)]
Share = Annotated[float, Meta(ge=0, le=1)]
Timeout = Annotated[float, Meta(ge=0.1, le=10**9)]

RECEIVE_SECONDS = 20.0


class ProcessSettings(Struct, frozen=True, kw_only=True):
    """The settings that all of a worker's models share. The plan derives a value for a budget that is `None`."""

    threads: Annotated[Count | None, _about("cores to keep busy (default: all that this process may use)")] = None
    memory_budget: Annotated[Amount | None, _about("GiB for all models (default: the cgroup's or the machine's)")] = (
        None
    )
    host: Annotated[str, _about("the address to listen on")] = "127.0.0.1"
    port: Annotated[Port, _about("0 picks a free one")] = 8100
    uds: Annotated[str | None, _about("a Unix socket to listen on instead")] = None
    allowed_hosts: Annotated[str | None, _about("a proxy's host names, between commas; * is any")] = None
    receive_timeout_seconds: Annotated[Timeout, _about("for headers to arrive, or a body to go on")] = RECEIVE_SECONDS
    max_request_bytes: Annotated[Count, _about("size of a body, also after decompression")] = 32 * 2**20
    max_bundle_tasks: Annotated[Count, _about("tasks in a bundle")] = 64
    forward_timeout_seconds: Annotated[Amount, _about("a longer pass fails liveness; 0 is off")] = 300.0
    shutdown_grace_seconds: Annotated[Amount, _about("how long requests may finish after SIGTERM")] = 8.0
    cache_dir: Annotated[str | None, _about("where checkpoints are downloaded (default: HF_HUB_CACHE)")] = None
    offline: Annotated[bool, _about("export only from what is already downloaded")] = False
    log_level: Annotated[Literal["debug", "info", "warning", "error"], _about("info logs each request")] = "info"
    log_format: Annotated[Literal["auto", "text", "json"], _about("auto is text on a terminal")] = "auto"
    systemone_schema: Annotated[Literal["vllm-sr/5.0"], _about("the 4.0 request forms are read too")] = "vllm-sr/5.0"


class ModelSettings(Struct, frozen=True, kw_only=True):
    """A flag sets these for every model, and a models file for one."""

    device: Annotated[str, _about("auto, cpu, cuda:N, rocm:N, openvino[:DEVICE] or coreml")] = "auto"
    dtype: Annotated[Literal["auto", "float32", "float16", "int8", "int4"], _about("auto is the pack's precision")] = (
        "auto"
    )
    min_device_share: Annotated[Share, _about("of a graph's arithmetic, that an accelerator must take")] = (
        LoadOptions.min_device_share
    )
    warm_up_tokens: Annotated[
        Size | None, _about("longest bucket to compile at the start (default: --max-model-len)")
    ] = None
    compile_cache_dir: Annotated[str | None, _about("for an accelerator's programs (default: in the store)")] = None
    compile_cache_gib: Annotated[Amount, _about("of those to keep; 0 is off")] = LoadOptions.compile_cache_gib
    engine: Annotated[Literal["auto", "onnxruntime"], _about("there is only the one")] = "auto"
    family: Annotated[str | None, _about("refuse a pack of any other family")] = None
    graph_threads: Annotated[dict[str, Count], _about("one graph's pool, such as vision=2; may be repeated")] = {}
    max_model_len: Annotated[Count | None, _about("tokens an input (default: the pack's, as memory allows)")] = None
    max_cache_tokens: Annotated[Count | None, _about("a chat model's tokens in flight (default: twice that)")] = None
    separate_reasoning: Annotated[bool, _about("a thinking model's thoughts never go in its content")] = False
    max_image_pixels: Annotated[Count | None, _about("shrink images and video frames to this area")] = None
    max_video_frames: Annotated[Count | None, _about("frames sampled from a video")] = None
    media_cache_mb: Annotated[Size, _about("features of recent media to keep; 0 is off")] = LoadOptions.media_cache_mb
    result_cache_entries: Annotated[Size, _about("outputs of recent inputs to keep; 0 is off")] = 16384
    max_num_seqs: Annotated[Count, _about("rows in a forward pass; 1 turns merging off")] = BATCH_ROWS
    max_num_batched_tokens: Annotated[Count | None, _about("tokens in a merged pass (default: by device)")] = None
    batch_window_ms: Annotated[Amount, _about("how long a pass may wait for calls being tokenized")] = 2.0
    max_queue: Annotated[Count, _about("unanswered jobs before calls are refused")] = 256
    max_queued_tokens: Annotated[Count, _about("waiting tokens before calls are refused")] = 4_194_304
    student: Annotated[str | None, _about("a pack from sr-learn --teacher, which answers first when sure")] = None
    student_check_share: Annotated[Share, _about("of its answers, to put to the teacher when idle; 0 is off")] = 0.02
    enable_shared_context: Annotated[bool | None, _about("changes nothing: what is shared here is exact")] = None


SETTING_NAMES = (*ProcessSettings.__struct_fields__, *ModelSettings.__struct_fields__)

# Upstream's flags that have no counterpart, and what to do instead.
NOT_OFFERED = {
    "accept_licence": "no licence is asked for; each model's card names its own",
    "autotune_cache": "no kernels are tuned",
    "base_path": "adapters are not served",
    "load_attempts": "a load is tried once, and the process ends if all fail, so that its supervisor can retry",
    "load_retry_seconds": "a load is tried once",
    "max_batch_tokens": "use --max-num-batched-tokens",
    "media_workers": "media are decoded within --threads",
    "profile": "use --max-num-seqs 1 to turn merging off",
}


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def variable(name: str) -> str:
    return f"SR_{name.upper()}"
