# yaml-language-server: $schema=config.schema.json
# A router on d3-edge and Vela. `--dry-run` estimates its memory once the models are exported.
# The thresholds are starting points: set them on your own traffic, with the preview route.
version: v0.5

listeners:
  - name: chat
    port: 8899
    api_keys: ["${ROUTER_KEY}"]
    apis:
      # A named model skips the guards, so only the routed name is granted.
      chat_completions: {models: [vllm-sr/auto]}
      systemone: {models: [vllm-sr/d3-edge]}

providers:
  defaults: {model: small}
  models:
    - name: small
      description: Fast, and runs on site.
      reasoning: {family: qwen3}
      backend_refs: [{endpoint: "127.0.0.1:8001"}]
    - name: large
      description: Careful, and runs elsewhere.
      reasoning: {family: gpt-oss}
      reliability: {retry_count: 1}
      backend_refs: [{endpoint: "127.0.0.1:8002"}]

recipes:
  - name: desk
    signals:
      jailbreak:
        - {name: attack, predicate: {gte: 0.75}}
      pii:
        - {name: personal, predicate: {gte: 0.7}, ignore_labels: [DATE_TIME]}
      domains:
        - {name: exact, labels: [math, physics, computer science], predicate: {gte: 0.5}}
      systemone:
        - name: steps
          question: {type: noul, instructions: "Does answering this need several steps of reasoning?"}
          timeout_ms: 5000
    decisions:
      - name: refuse
        priority: 300
        rules: {type: jailbreak, name: attack}
        plugins:
          - {type: fast_response, configuration: {message: I cannot help with that.}}
      - name: on-site
        priority: 200
        rules: {type: pii, name: personal}
        modelRefs: [{model: small, use_reasoning: false}]
      - name: think
        priority: 100
        rules: {operator: AND, conditions: [{type: domain, name: exact}, {type: systemone, name: steps}]}
        modelRefs: [{model: large, use_reasoning: true, reasoning_effort: high}]
      - name: chat
        modelRefs: [{model: small, use_reasoning: false}]
        plugins:
          - {type: response_cache, configuration: {scope: global}}

global:
  model_catalog:
    bindings: {jailbreak: guard, pii: personal-data, domain: topic}
    deployments:
      primary: {artifact: vllm-sr/d3-edge}
      guard: {artifact: vllm-sr/Vela-1.0-Encoder-307M-Guard, max_model_len: 512}
      personal-data: {artifact: vllm-sr/Vela-1.0-Encoder-307M-PII, max_model_len: 512}
      topic: {artifact: vllm-sr/Vela-1.0-Encoder-307M-Domain, max_model_len: 512}
      vela-embedding: {artifact: vllm-sr/Vela-1.0-Encoder-307M-Embedding, max_model_len: 512}
