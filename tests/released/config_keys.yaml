# Every config key of release 0baabd3, by the section that holds it. Add to it, and never take from it.
# `[]` is an entry of a list, and NAME is a name of the user's choice. `v0.3.yaml` has that layout's spellings.
current:
  top: [version, listeners, providers, recipes, entrypoints, global, evaluation]
  listeners[]: [name, address, port, timeout, api_keys, apis, tls, identity]
  listeners[].apis: [chat_completions, systemone]
  listeners[].apis.chat_completions: [models]
  listeners[].apis.systemone: [models, schema, max_deadline_ms]
  listeners[].tls: [cert_file, key_file]
  listeners[].identity: [trust_headers, trusted_peers]
  providers: [defaults, models]
  providers.defaults: [model, reasoning_effort]
  providers.models[]: [name, provider_model_id, api_format, deployment, backend_refs, reliability, reasoning, pricing,
    pii_policy, description, context_window_size, quality_score, modalities, capabilities, max_output_tokens, loras,
    tags]
  providers.models[].backend_refs[]: [endpoint, name, provider, protocol, weight, auth, api_key, headers, chat_path,
    api_version]
  providers.models[].backend_refs[].auth: [header, prefix, api_key_env, api_key_file]
  providers.models[].reliability: [lb_policy, retry_count, retry_on, retriable_status_codes, consecutive_5xx,
    base_ejection_time, max_ejection_percent, health_check_path, health_check_interval, health_check_timeout,
    connect_timeout, total_timeout, idle_timeout, per_try_timeout, first_byte_timeout]
  providers.models[].reasoning: [family, type, parameter, levels, default, modes, default_mode, disabled,
    activation_parameter, silent_when_off]
  providers.models[].pricing: [currency, prompt_per_1m, completion_per_1m, cached_input_per_1m, cache_write_per_1m]
  providers.models[].pii_policy: [allow_by_default, pii_types_allowed]
  recipes[]: [name, description, strategy, signals, decisions, model_bindings, plugins]
  recipes[].signals: [classifiers, complexity, context, domains, embeddings, input_modality, jailbreak, keywords,
    language, pii, safety, systemone]
  recipes[].signals.classifiers[]: [name, description, deployment, timeout_ms, predicate, stage, labels]
  recipes[].signals.classifiers[].predicate: [gt, gte, lt, lte]
  recipes[].signals.complexity[]: [name, description, deployment, timeout_ms, predicate, stage, labels, hard, easy,
    threshold]
  recipes[].signals.complexity[].predicate: [gt, gte, lt, lte]
  recipes[].signals.complexity[].hard: [candidates]
  recipes[].signals.complexity[].easy: [candidates]
  recipes[].signals.context[]: [name, description, min_tokens, max_tokens]
  recipes[].signals.domains[]: [name, description, deployment, timeout_ms, predicate, stage, labels, model_scores]
  recipes[].signals.domains[].predicate: [gt, gte, lt, lte]
  recipes[].signals.domains[].model_scores[]: [model, score, use_reasoning]
  recipes[].signals.embeddings[]: [name, description, deployment, timeout_ms, predicate, stage, candidates, threshold,
    aggregation_method, negative_candidates, top_k]
  recipes[].signals.embeddings[].predicate: [gt, gte, lt, lte]
  recipes[].signals.input_modality[]: [name, description, modality]
  recipes[].signals.jailbreak[]: [name, description, deployment, timeout_ms, predicate, stage, input, on_unknown]
  recipes[].signals.jailbreak[].predicate: [gt, gte, lt, lte]
  recipes[].signals.jailbreak[].input: [history, tool_results, request]
  recipes[].signals.keywords[]: [name, description, keywords, operator, case_sensitive, method, include_history,
    input, count, density, bm25_threshold, ngram_threshold, ngram_arity, fuzzy_match, fuzzy_threshold]
  recipes[].signals.keywords[].input: [tool_results, request]
  recipes[].signals.keywords[].count: [gt, gte, lt, lte]
  recipes[].signals.keywords[].density: [gt, gte, lt, lte]
  recipes[].signals.language[]: [name, description, threshold]
  recipes[].signals.pii[]: [name, description, deployment, timeout_ms, predicate, stage, input, on_unknown,
    ignore_labels]
  recipes[].signals.pii[].predicate: [gt, gte, lt, lte]
  recipes[].signals.pii[].input: [history, tool_results, request]
  recipes[].signals.safety[]: [name, description, deployment, timeout_ms, predicate, stage, input, on_unknown, labels]
  recipes[].signals.safety[].predicate: [gt, gte, lt, lte]
  recipes[].signals.safety[].input: [history, tool_results, request]
  recipes[].signals.systemone[]: [name, description, deployment, timeout_ms, predicate, stage, question, labels,
    ignore_labels, input, coverage, on_unscanned]
  recipes[].signals.systemone[].predicate: [gt, gte, lt, lte]
  recipes[].signals.systemone[].question: [type, instructions, choices, labels, levels, threshold]
  recipes[].signals.systemone[].question.choices[]: [key, description]
  recipes[].signals.systemone[].question.labels[]: [key, description]
  recipes[].signals.systemone[].input: [history, previous_turns, tool_results]
  recipes[].decisions[]: [name, description, priority, tier, rules, modelRefs, algorithm, plugins]
  recipes[].decisions[].rules: [type, name, label, predicate, on_error, operator, conditions, on_unknown]
  recipes[].decisions[].rules.predicate: [gt, gte, lt, lte]
  recipes[].decisions[].modelRefs[]: [model, use_reasoning, reasoning_effort, reasoning_mode, lora_name, weight]
  recipes[].decisions[].algorithm: [type, systemone, multi_factor]
  recipes[].decisions[].algorithm.systemone: [instructions, candidates, deployment, timeout_ms]
  recipes[].decisions[].algorithm.multi_factor: [weights, latency_metric, latency_percentile, slo, on_no_candidates]
  recipes[].decisions[].algorithm.multi_factor.weights: [quality, latency, cost, load]
  recipes[].decisions[].algorithm.multi_factor.slo: [max_ttft_ms, max_tpot_ms, max_cost_per_1m, max_inflight]
  recipes[].decisions[].plugins[]: [type, configuration]
  recipes[].model_bindings: [domain, jailbreak, pii, safety, complexity, fact_check, user_feedback, modality,
    hallucination, refusal, turn_relation, preference, reask]
  recipes[].plugins[]: [type, configuration]
  entrypoints[]: [model_names, recipe, default, api]
  global: [router, services, stores, plugins, model_catalog]
  global.router: [enabled, strategy, list_backend_models, headers, prompt_guard, pii_guard]
  global.router.headers: [debug]
  global.router.prompt_guard: [name, description, deployment, timeout_ms, predicate, stage, input, on_unknown]
  global.router.prompt_guard.predicate: [gt, gte, lt, lte]
  global.router.prompt_guard.input: [history, tool_results, request]
  global.router.pii_guard: [name, description, deployment, timeout_ms, predicate, stage, input, on_unknown,
    ignore_labels]
  global.router.pii_guard.predicate: [gt, gte, lt, lte]
  global.router.pii_guard.input: [history, tool_results, request]
  global.services: [observability, management_api, audit_log, startup_status]
  global.services.observability: [metrics, tracing]
  global.services.observability.metrics: [enabled, bind_address, port]
  global.services.management_api: [bind_address, port]
  global.services.audit_log: [path]
  global.stores: [response_cache]
  global.stores.response_cache: [enabled, backend_type, min_similarity, max_entries, ttl_seconds, eviction_policy,
    embedding, redis, milvus]
  global.stores.response_cache.embedding: [deployment, dimension]
  global.stores.response_cache.redis: [host, port, database, password, tls, prefix]
  global.stores.response_cache.milvus: [uri, token, collection]
  global.plugins[]: [type, configuration]
  global.model_catalog: [deployments, bindings, system, embeddings, signal_timeout_ms]
  global.model_catalog.deployments.NAME: [device, endpoint, model, provider, description, artifact, revision,
    public_name, input, max_num_seqs, max_num_batched_tokens, batch_window_ms, dtype, enable_shared_context,
    max_model_len, auth, headers, timeout_ms, tls, replicas, outlier_detection, max_retries, limits, capabilities]
  global.model_catalog.deployments.NAME.input: [max_tokens, overflow]
  global.model_catalog.deployments.NAME.auth: [header, prefix, api_key_env, api_key_file]
  global.model_catalog.deployments.NAME.tls: [ca_file, server_name, cert_file, key_file, insecure_skip_verify]
  global.model_catalog.deployments.NAME.replicas[]: [device, endpoint, model]
  global.model_catalog.deployments.NAME.outlier_detection: [consecutive_timeouts, base_ejection_ms, max_ejection_ms,
    max_ejection_percent]
  global.model_catalog.bindings: [domain, jailbreak, pii, safety, complexity, fact_check, user_feedback, modality,
    hallucination, refusal, turn_relation, preference, reask]
  global.model_catalog.system: [decision_model]
  global.model_catalog.system.decision_model: [deployment]
  global.model_catalog.embeddings: [default, embedding_config]
  global.model_catalog.embeddings.default: [deployment]
  global.model_catalog.embeddings.embedding_config: [top_k]
flat:
  top: [vllm_endpoints, model_config, default_model, default_reasoning_effort, reasoning_families, categories,
    classifier, prompt_guard, bert_model, semantic_cache, tools, api, observability]
  vllm_endpoints[]: [name, address, port, models, weight, health_check_path]
  model_config.NAME: [preferred_endpoints, reasoning_family, pricing, pii_policy, param_count, batch_size,
    context_size]
  reasoning_families.NAME: [type, parameter]
  categories[]: [name, description, mmlu_categories, model_scores, use_reasoning, reasoning_effort,
    reasoning_description, system_prompt, system_prompt_enabled, system_prompt_mode]
  categories[].model_scores[]: [model, score, use_reasoning, reasoning_effort, reasoning_description]
  classifier: [category_model, pii_model]
  classifier.category_model: [model_id, enabled, threshold, use_cpu, use_modernbert, category_mapping_path,
    pii_mapping_path, jailbreak_mapping_path]
  classifier.pii_model: [model_id, enabled, threshold, use_cpu, use_modernbert, category_mapping_path,
    pii_mapping_path, jailbreak_mapping_path]
  prompt_guard: [model_id, enabled, threshold, use_cpu, use_modernbert, category_mapping_path, pii_mapping_path,
    jailbreak_mapping_path]
  bert_model: [model_id, enabled, threshold, use_cpu, use_modernbert, category_mapping_path, pii_mapping_path,
    jailbreak_mapping_path]
plugins:
  fast_response: [enabled, message]
  masking: [enabled, signal, entity_types]
  request_params: [enabled, default_max_tokens, max_tokens_limit, max_n, blocked_params]
  system_prompt: [enabled, system_prompt, mode]
  header_mutation: [enabled, add, update, delete]
  header_mutation.add[]: [name, value]
  header_mutation.update[]: [name, value]
  response_cache: [enabled, ttl_seconds, mode, scope, semantic, request_controls, revision]
  response_cache.semantic: [match]
  response_cache.semantic.match: [recall, judge]
  response_cache.semantic.match.recall: [method, top_k, min_similarity]
  response_cache.semantic.match.judge: [preset, min_score, deployment, timeout_ms, on_error]
  response_cache.request_controls: [enabled, header, allowed, max_ttl_seconds]
