# Every older spelling that release 0baabd3 reads. Add to it, and never take from it.
version: v0.3
listeners:
  - {name: granting, port: 8801, models: [auto], systemone: {}}
  - {name: by-vendor, port: 8802, apis: {openai: {}}}
providers:
  reasoning_families: {own: {type: chat_template_kwargs, parameter: think}}
  defaults:
    default_model: small
    default_reasoning_effort: low
    reasoning_families: {other: {type: chat_template_kwargs, parameter: ponder}}
  models:
    - name: small
      api_format: openai
      reasoning_family: own
      backend_refs:
        - base_url: http://127.0.0.1:8001/v1
          api_key_env: PATH
          auth_header: x-key
          auth_prefix: Key
          extra_headers: {x-team: a}
    - {name: large, backend_refs: [{endpoint: "127.0.0.1:8002"}]}
routing:
  modelCards: [{name: small, description: A small model, modalities: {input: [text]}}]
  model_bindings:
    safety: {deployment: judge, head: default, contract: any, adapter: any, mapping_path: labels.json}
  signals:
    decision: [{name: urgent, question: {type: noul, instructions: Is this urgent}}]
    jailbreak: [{name: attack, threshold: 0.7, include_history: true, direction: input, source: tool_result}]
    safety: [{name: harm, threshold: 0.7, include_history: true, direction: input}]
    pii: [{name: personal, threshold: 0.7, include_history: true, direction: input, pii_types_allowed: [IP_ADDRESS]}]
    domains: [{name: sums, mmlu_categories: [math], threshold: 0.7}]
    classifiers: [{name: tone, type: local, model_path: example/tone, labels: [calm, angry]}]
    complexity: [{name: effort}]
  decisions:
    - name: all
      rules:
        operator: OR
        conditions:
          - {type: decision, name: urgent}
          - {type: jailbreak, name: attack}
          - {type: safety, name: harm}
          - {type: pii, name: personal}
          - {type: domain, name: sums}
          - {type: complexity, name: "effort:hard"}
      modelRefs: [{model: small}]
      plugins:
        - {type: semantic-cache, configuration: {scope: global, similarity_threshold: 0.9}}
recipes:
  - name: nested
    routing:
      decisions:
        - name: chosen
          modelRefs: [{model: small}, {model: large}]
          algorithm: {type: decision, decision: {instructions: Which model}}
          plugins:
            - {type: semantic_cache, configuration: {scope: global, semantic: {similarity_threshold: 0.9}}}
            - {type: response-cache}
global:
  router: {include_config_models_in_list: true, auto_model_names: [auto], auto_model_name: MoM}
  stores: {semantic_cache: {similarity_threshold: 0.9}}
  model_catalog:
    system: {decision_model: judge}
    embeddings: {default: judge}
    deployments:
      judge: {provider: candle, endpoint: "http://127.0.0.1:8100", served_name: d3}
      spare: {provider: ort, artifact: example/spare, replicas: [{endpoint: "http://127.0.0.1:8101", served_name: d3}]}
      third: {provider: openvino, artifact: example/third}
    modules:
      prompt_guard: {enabled: true, threshold: 0.7, on_error: block}
      classifier: {domain: {threshold: 0.7}, pii: {threshold: 0.7, on_error: allow}}
