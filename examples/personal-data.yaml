# yaml-language-server: $schema=config.schema.json
# The route of docs/guides/personal-data.md: card and bank numbers are refused, and other personal data is masked.
#
#   python examples/echo_backend.py
#   BACKEND=127.0.0.1:8001 sr-serve --config examples/personal-data.yaml
version: v0.5

listeners:
  - name: chat
    port: ${ROUTER_PORT:-8899}
    # A named model skips the guards, so only the routed name is granted.
    apis: {chat_completions: {models: [auto]}}

providers:
  defaults: {model: remote}
  models:
    - {name: remote, backend_refs: [{endpoint: "${BACKEND:-127.0.0.1:8001}"}]}

recipes:
  - name: desk
    signals:
      pii:
        - name: personal
          ignore_labels: [LOC, ORG, MISC]
          predicate: {gte: 0.5}
    decisions:
      - name: refuse
        priority: 200
        rules:
          operator: OR
          conditions:
            - {type: pii, name: personal, label: CREDIT_CARD}
            - {type: pii, name: personal, label: IBAN_CODE}
        plugins:
          - {type: fast_response, configuration: {message: Please do not send card or bank numbers.}}
      - name: mask
        priority: 100
        rules: {type: pii, name: personal}
        modelRefs: [{model: remote}]
        plugins:
          - {type: masking, configuration: {signal: personal}}

global:
  model_catalog:
    bindings: {pii: names}
    deployments:
      names: {artifact: dslim/bert-base-NER}
