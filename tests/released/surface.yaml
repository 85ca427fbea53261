# The interfaces that the user docs of release 3c757f4 show, by name or as upstream's. Remove an entry only together
# with an upgrade step in CHANGELOG.md.

# A default of `...` is one that cannot be written down.
python:
  sr_packs.load: >-
    name_or_path, *, threads=None, device='auto', max_model_len=None, max_image_pixels=None, max_video_frames=None
  sr_packs.DecisionModel.system_one: >-
    self, *, state='', questions, images=None, videos=None, roles='by_key'
  sr_packs.Classifier.classify: >-
    self, input, *, overflow=None, max_tokens=None, window=None, threshold=None, return_tokens=False
  sr_packs.Embedder.embed: >-
    self, input, *, input_type=None, dimensions=None, layer=None, overflow=None, max_tokens=None
  sr_packs.Reranker.rerank: >-
    self, query, documents, *, top_n=None, return_documents=False, layer=None, dimensions=None, overflow=None,
    max_tokens=None
  sr_packs.Generator.generate: >-
    self, prompt, params=None, *, echo=False
  sr_packs.Generator.chat: >-
    self, messages, params=None, *, chat_template_kwargs=None
  sr_packs.SamplingParams: >-
    *, n=1, best_of=None, temperature=1.0, top_p=1.0, top_k=-1, min_p=0.0, presence_penalty=0.0,
    frequency_penalty=0.0, repetition_penalty=1.0, max_tokens=None, min_tokens=0, stop=None, stop_token_ids=None,
    include_stop_str_in_output=False, ignore_eos=False, logprobs=None, prompt_logprobs=None, logit_bias=None,
    seed=None, skip_special_tokens=True, use_beam_search=False, length_penalty=1.0
  sr_packs.BeamSearchParams: >-
    beam_width, max_tokens, ignore_eos=False, temperature=0.0, length_penalty=1.0, include_stop_str_in_output=False
  sr_packs.RequestError: >-
    message, *, code='invalid_request', reason=None, param=None
  sr_packs.QuestionError: >-
    message, *, code='invalid_question', reason='question_malformed', question=None
  sr_providers.Provider: >-
    *, name, execution_provider, wheel, options=..., units='', default_unit=''
  sr_service.ray_serve.application: >-
    args

flags:
  sr-serve: [-h, --help, --models, --revision, --served-model-name, --json, --dry-run, --check, --list-devices,
    --device, --dtype, --engine, --family, --graph-threads, --max-model-len, --max-cache-tokens, --max-image-pixels,
    --max-video-frames, --media-cache-mb, --result-cache-entries, --max-num-seqs, --max-num-batched-tokens,
    --batch-window-ms, --max-queue, --max-queued-tokens, --enable-shared-context,
    --threads, --memory-budget, --host, --port, --uds, --max-request-bytes, --max-bundle-tasks,
    --forward-timeout-seconds, --shutdown-grace-seconds, --cache-dir, --offline, --log-level,
    --log-format, --systemone-schema]
  sr-serve -e: [-h, --help, --config, -e, --engine, --dry-run, --status, --json, --threads, --host, --port,
    --management-port, --metrics-port, --log-level, --log-format, --offline, --cache-dir, -dp,
    --revision, --device, --dtype, --max-model-len, --max-num-seqs, --max-num-batched-tokens, --batch-window-ms]
  sr-export: [-h, --help, --list, --output, --revision, --precision, --target, --accept-drift, --panel, --text-only,
    --against-reference]
  sr-ask: [-h, --help, --requests, --state, --option, --level, --image, --model, --threads, --device,
    --max-model-len]
  sr-learn: [--help, --version, --embedder, --output, --text-column, --label-column, --truncate, --no-first-tier,
    --unfamiliar-share, --threads, --offline, --cache-dir, --teacher, --teacher-model, --questions, --budget]
  sr-eval: [--help, --version, --model, --config, --questions, --question, --recipe, --signal, --json, --report,
    --min-accuracy, --text-column, --label-column, --none-label, --threads, --device, --max-model-len, --offline,
    --cache-dir]
  sr-packs: [--help, --version, --json]

# Each has a valid value. These are also the keys of a models file, in lower case and without SR_.
model_variables:
  SR_DEVICE: cpu
  SR_DTYPE: float32
  SR_ENGINE: onnxruntime
  SR_FAMILY: decision3
  SR_GRAPH_THREADS: trunk=1
  SR_MAX_MODEL_LEN: 512
  SR_MAX_CACHE_TOKENS: 512
  SR_MAX_IMAGE_PIXELS: 65536
  SR_MAX_VIDEO_FRAMES: 4
  SR_MEDIA_CACHE_MB: 512
  SR_RESULT_CACHE_ENTRIES: 512
  SR_MAX_NUM_SEQS: 512
  SR_MAX_NUM_BATCHED_TOKENS: 512
  SR_BATCH_WINDOW_MS: 512
  SR_MAX_QUEUE: 512
  SR_MAX_QUEUED_TOKENS: 512
  SR_ENABLE_SHARED_CONTEXT: 'true'

process_variables:
  SR_THREADS: 1
  SR_MEMORY_BUDGET: 4
  SR_HOST: 127.0.0.1
  SR_PORT: 512
  SR_UDS: worker.sock
  SR_MAX_REQUEST_BYTES: 4096
  SR_MAX_BUNDLE_TASKS: 512
  SR_FORWARD_TIMEOUT_SECONDS: 512
  SR_SHUTDOWN_GRACE_SECONDS: 512
  SR_CACHE_DIR: downloads
  SR_OFFLINE: 'true'
  SR_LOG_LEVEL: error
  SR_LOG_FORMAT: json
  SR_SYSTEMONE_SCHEMA: vllm-sr/5.0

routes:
  worker: [GET /, GET /health, GET /health/live, GET /metrics, GET /openapi.yaml, GET /v1/models, POST /v1/bundle,
    POST /v1/chat/completions, POST /v1/classify, POST /v1/completions, POST /v1/decisions, POST /v1/embeddings,
    POST /v1/rerank, POST /v1/systemone, POST /v1/systemone/batch]
  listener: [GET /health, HEAD /health, GET /ready, HEAD /ready, GET /v1/models, GET /v1/systemone/models,
    POST /v1/chat/completions, POST /v1/completions, POST /v1/decisions, POST /v1/systemone, POST /v1/responses,
    POST /v1/messages, POST /v1/messages/count_tokens]
  management: [GET /, GET /startup-status, GET /api/v1/config/hash, GET /api/v1/inventory/model-runtime,
    GET /api/v1/traffic, POST /api/v1/config/reload,
    POST /api/v1/playground/classify, POST /api/v1/playground/systemone, POST /api/v1/routing/preview]
  metrics: [GET /metrics]

# By the kind of reply that has them.
headers:
  worker:
    answer: [server-timing, x-request-id, x-typesafe-request-id]
    stream: [cache-control, x-request-id]
    models: [x-request-id, x-typesafe-request-id]
    console: [content-security-policy]
    overloaded: [retry-after]
  front_end:
    routed: [x-request-id, x-vsr-config-version, x-vsr-cost, x-vsr-cost-currency, x-vsr-response-path,
      x-vsr-schema-version, x-vsr-selected-decision, x-vsr-selected-model, x-vsr-selected-recipe, x-vsr-trace]
    cached: [age, x-vsr-cache-match]
    stream: [x-accel-buffering]
    unknown_signal: [x-vsr-warnings]
    jailbreak: [x-jailbreak-blocked, x-jailbreak-confidence, x-jailbreak-type]
    personal_data: [x-pii-violation]
    question: [server-timing, x-request-id, x-typesafe-request-id]
    models: [x-vsr-config-version]
    console: [content-security-policy]
    wrong_key: [www-authenticate]
    not_ready: [retry-after]

# Each is its type, its name and its labels.
metrics:
  worker:
    counter vllm_srun_requests_total: [endpoint, status]
    counter vllm_srun_questions_total: [type, outcome]
    counter vllm_srun_input_tokens_total: []
    counter vllm_srun_output_tokens_total: []
    histogram vllm_srun_first_token_seconds: []
    counter vllm_srun_deadline_dropped_questions_total: []
    counter vllm_srun_result_cache_total: [model, outcome]
    counter vllm_srun_stalled_forwards_total: [model]
    histogram vllm_srun_request_duration_seconds: [endpoint]
    histogram vllm_srun_queue_duration_seconds: []
    histogram vllm_srun_forward_duration_seconds: []
    histogram vllm_srun_batch_rows: []
    histogram vllm_srun_batch_tokens: []
    histogram vllm_srun_bundle_tasks: []
    gauge vllm_srun_queue_depth: []
    gauge vllm_srun_ready: []
    gauge vllm_srun_live: []
    gauge vllm_srun_model_memory_bytes: [model]
    gauge vllm_srun_model_info: [model, revision, family, engine, accelerator, device, dtype, numerics]
    gauge process_resident_memory_bytes: []
  front_end:
    counter vsr_model_runtime_restarts_total: [deployment]
    counter vsr_model_runtime_requests_total: [deployment, outcome]
    counter vsr_model_runtime_unknown_answers_total: [deployment, reason]
    histogram vsr_model_runtime_request_duration_seconds: [deployment, surface]
    histogram vsr_model_runtime_transport_seconds: [deployment, surface]
    histogram vsr_model_runtime_server_seconds: [deployment, surface, phase]
    counter vsr_model_runtime_replica_requests_total: [deployment, replica, outcome]
    counter vsr_model_runtime_replica_ejections_total: [deployment, replica]
    counter vsr_model_runtime_replica_readmissions_total: [deployment, replica, reason]
    counter llm_requests_total: [decision_name, model, outcome]
    counter llm_baseline_cost_total: [currency, source]
    counter llm_unpriced_replies_total: [model, reason]
    counter llm_model_requests_total: [model]
    counter llm_model_tokens_total: [model]
    counter llm_model_prompt_tokens_total: [model]
    counter llm_model_completion_tokens_total: [model]
    counter llm_model_cost_total: [model, currency]
    histogram llm_model_completion_latency_seconds: [model]
    histogram llm_model_ttft_seconds: [model]
    histogram llm_model_tpot_seconds: [model]
    histogram llm_model_routing_latency_seconds: []
    counter llm_model_routing_modifications_total: [source_model, target_model]
    counter llm_request_errors_total: [model, reason]
    counter llm_signal_extraction_total: [signal_type, signal_name]
    counter llm_signal_match_total: [signal_type, signal_name]
    histogram llm_signal_extraction_latency_seconds: [signal_type]
    counter llm_decision_match_total: [decision_name]
    counter llm_decision_unknown_total: [decision, policy]
    counter llm_plugin_execution_total: [plugin_type, decision_name, status]
    counter llm_cache_plugin_hits_total: [decision_name, plugin_type]
    counter llm_cache_plugin_misses_total: [decision_name, plugin_type]
    counter llm_pii_violations_total: [model, pii_type]
    counter llm_reasoning_decisions_total: [category, model, enabled, effort]
    gauge vsr_model_runtime_ready: [deployment]
    gauge vsr_model_runtime_replica_ready: [deployment, replica]
    gauge vsr_model_runtime_replica_inflight: [deployment, replica]
    gauge vsr_model_runtime_replica_admitted_bytes: [deployment, replica]
    gauge llm_cache_entries_total: [backend]
    gauge process_resident_memory_bytes: []
