openapi: 3.1.0
info:
  title: sr-onnx worker
  version: 5.0.0
  description: >-
    The model runtime contract of vLLM Semantic Router, as sr-serve speaks it. Bodies are UTF-8 JSON, and may be
    compressed with gzip or zstd. Key order matters: it is the order of the answers and of the options in a prompt.
  license: {name: Apache-2.0, identifier: Apache-2.0}

paths:
  /v1/systemone:
    post:
      operationId: systemOne
      summary: Answer questions about a state. One failed question fails the call.
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/SystemOneRequest"}}
          multipart/form-data: {schema: {$ref: "#/components/schemas/Form"}}
      responses:
        "200":
          description: Every question's answer.
          content: {application/json: {schema: {$ref: "#/components/schemas/Answers"}}}
        default: {$ref: "#/components/responses/SystemOneError"}
  /v1/systemone/batch:
    post:
      operationId: systemOneBatch
      summary: Several named requests for one model. One failed question fails the call.
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/BatchRequest"}}
          multipart/form-data: {schema: {$ref: "#/components/schemas/Form"}}
      responses:
        "200":
          description: Each request's reply, by name.
          content:
            application/json:
              schema:
                type: object
                required: [model, responses, usage]
                properties:
                  model: {type: string}
                  responses: {type: object, additionalProperties: {$ref: "#/components/schemas/Answers"}}
                  usage: {$ref: "#/components/schemas/Usage"}
                  meta: {$ref: "#/components/schemas/Meta"}
        default: {$ref: "#/components/responses/SystemOneError"}
  /v1/decisions:
    post:
      operationId: decisions
      summary: Answer questions about one state or several. A failed question fails alone.
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/DecisionsRequest"}}
          multipart/form-data: {schema: {$ref: "#/components/schemas/Form"}}
      responses:
        "200":
          description: Each question's answer or error.
          content: {application/json: {schema: {$ref: "#/components/schemas/DecisionsReply"}}}
        default: {$ref: "#/components/responses/Error"}
  /v1/classify:
    post:
      operationId: classify
      summary: Label texts, or find spans in them.
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/ClassifyRequest"}}}
      responses:
        "200":
          description: Each input's result or error.
          content: {application/json: {schema: {$ref: "#/components/schemas/ClassifyReply"}}}
        default: {$ref: "#/components/responses/Error"}
  /v1/embeddings:
    post:
      operationId: embeddings
      summary: Turn texts into vectors, in OpenAI's form.
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/EmbeddingsRequest"}}}
      responses:
        "200":
          description: Each input's result or error.
          content: {application/json: {schema: {$ref: "#/components/schemas/EmbeddingsReply"}}}
        default: {$ref: "#/components/responses/Error"}
  /v1/rerank:
    post:
      operationId: rerank
      summary: Order documents by how well they answer a query.
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/RerankRequest"}}}
      responses:
        "200":
          description: Each input's result or error.
          content: {application/json: {schema: {$ref: "#/components/schemas/RerankReply"}}}
        default: {$ref: "#/components/responses/Error"}
  /v1/chat/completions:
    post:
      operationId: chat
      summary: Answer messages, in OpenAI's form. A field that the model cannot honour is refused.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              allOf: [{$ref: "#/components/schemas/Sampling"}]
              required: [messages]
              properties:
                messages:
                  type: array
                  minItems: 1
                  items:
                    type: object
                    required: [role]
                    properties:
                      role: {enum: [system, developer, user, assistant, tool]}
                      content: {description: "A string or text parts, or null beside calls.", type: [string, array, "null"]}
                      name: {type: string}
                      reasoning: {description: An assistant's thoughts. `reasoning_content` is read too., type: string}
                      tool_calls: {type: array, items: {$ref: "#/components/schemas/ToolCall"}}
                      tool_call_id: {description: The call that a tool's message answers., type: string}
                tools:
                  type: array
                  maxItems: 128
                  items:
                    type: object
                    required: [type, function]
                    properties:
                      type: {const: function}
                      function:
                        type: object
                        required: [name]
                        properties:
                          name: {type: string, pattern: "^[A-Za-z0-9_.-]{1,64}$"}
                          description: {type: string}
                          parameters: {description: The JSON schema of an object., type: object}
                          strict: {description: Arguments follow the schema either way., type: boolean}
                tool_choice:
                  oneOf:
                    - enum: [auto, none, required]
                    - type: object
                      required: [type, function]
                      properties:
                        type: {const: function}
                        function: {type: object, required: [name], properties: {name: {type: string}}}
                parallel_tool_calls: {type: boolean}
                reasoning_effort: {enum: [none, minimal, low, medium, high, xhigh, max]}
                include_reasoning: {description: "True puts thoughts in `reasoning`, and false leaves them out.", type: boolean}
                max_completion_tokens: {$ref: "#/components/schemas/Count"}
                logprobs: {type: boolean}
                top_logprobs: {type: integer, minimum: 0, maximum: 100}
                chat_template_kwargs: {type: object}
      responses:
        "200": {$ref: "#/components/responses/Completion"}
        default: {$ref: "#/components/responses/Error"}
  /v1/completions:
    post:
      operationId: completions
      summary: Continue prompts, in OpenAI's form.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              allOf: [{$ref: "#/components/schemas/Sampling"}]
              required: [prompt]
              properties:
                prompt: {description: "A string, token ids, or a list of either.", type: [string, array]}
                echo: {type: boolean}
                logprobs: {type: integer, minimum: 0, maximum: 100}
      responses:
        "200": {$ref: "#/components/responses/Completion"}
        default: {$ref: "#/components/responses/Error"}
  /v1/bundle:
    post:
      operationId: bundle
      summary: Several tasks in one call, each with its own status.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [tasks]
              additionalProperties: false
              properties:
                tasks:
                  type: array
                  minItems: 1
                  items:
                    type: object
                    required: [id]
                    minProperties: 2
                    maxProperties: 2
                    additionalProperties: false
                    properties:
                      id: {type: string, minLength: 1}
                      decisions: {$ref: "#/components/schemas/DecisionsRequest"}
                      classify: {$ref: "#/components/schemas/ClassifyRequest"}
                      embeddings: {$ref: "#/components/schemas/EmbeddingsRequest"}
                      rerank: {$ref: "#/components/schemas/RerankRequest"}
                options:
                  type: object
                  additionalProperties: false
                  properties: {deadline_ms: {$ref: "#/components/schemas/Deadline"}}
      responses:
        "200":
          description: The results, in task order.
          content:
            application/json:
              schema:
                type: object
                required: [results]
                properties:
                  results:
                    type: array
                    items:
                      type: object
                      required: [id, status]
                      properties:
                        id: {type: string}
                        status: {type: integer}
                        decisions: {$ref: "#/components/schemas/DecisionsReply"}
                        classify: {$ref: "#/components/schemas/ClassifyReply"}
                        embeddings: {$ref: "#/components/schemas/EmbeddingsReply"}
                        rerank: {$ref: "#/components/schemas/RerankReply"}
                        error: {$ref: "#/components/schemas/Error"}
        default: {$ref: "#/components/responses/Error"}
  /v1/models:
    get:
      operationId: models
      summary: The models' cards.
      responses:
        "200":
          description: "`data` is for the Router, and `models` for System One clients."
          content:
            application/json:
              schema:
                type: object
                required: [object, api_version, data, limits, models]
                properties:
                  object: {const: list}
                  api_version: {type: string}
                  data: {type: array, items: {$ref: "#/components/schemas/Card"}}
                  limits: {type: object, additionalProperties: {type: integer}}
                  models:
                    type: array
                    items:
                      type: object
                      required: [name, description, release_date, version, features, card]
                      properties:
                        name: {type: string}
                        description: {type: string}
                        release_date: {type: string}
                        version: {type: string}
                        features: {$ref: "#/components/schemas/Strings"}
                        card: {$ref: "#/components/schemas/Card"}
  /health:
    get:
      operationId: health
      summary: Readiness.
      responses:
        "200": {$ref: "#/components/responses/Health"}
        "503": {$ref: "#/components/responses/Health"}
  /health/live:
    get:
      operationId: live
      summary: Liveness. Load does not affect it.
      responses:
        "200": {$ref: "#/components/responses/Liveness"}
        "503": {$ref: "#/components/responses/Liveness"}
  /metrics:
    get:
      operationId: metrics
      summary: Prometheus metrics.
      responses:
        "200": {description: The text format., content: {text/plain: {schema: {type: string}}}}
  /:
    get:
      operationId: console
      summary: The console, for a browser.
      responses:
        "200": {description: One page., content: {text/html: {}}}
  /openapi.yaml:
    get:
      operationId: openapi
      summary: This document.
      responses:
        "200": {description: OpenAPI 3.1., content: {application/yaml: {}}}

components:
  responses:
    Completion:
      description: The replies, or with `stream` their chunks and then [DONE].
      content:
        text/event-stream: {schema: {type: string}}
        application/json:
          schema:
            type: object
            required: [id, object, created, model, choices, usage]
            properties:
              object: {enum: [chat.completion, text_completion]}
              choices:
                type: array
                items:
                  type: object
                  required: [index, logprobs, finish_reason, stop_reason]
                  properties:
                    finish_reason: {enum: [stop, length, tool_calls]}
                    message:
                      type: object
                      required: [role, content]
                      properties:
                        content: {type: [string, "null"]}
                        reasoning: {type: string}
                        tool_calls: {type: array, items: {$ref: "#/components/schemas/ToolCall"}}
              usage:
                type: object
                required: [prompt_tokens, completion_tokens, total_tokens, prompt_tokens_details]
                properties:
                  prompt_tokens_details:
                    type: object
                    required: [cached_tokens]
                    properties:
                      cached_tokens: {description: The prompt tokens that were reused., type: integer, minimum: 0}
    Liveness:
      description: 503 `stalled` while a forward pass overruns its timeout.
      content:
        application/json:
          schema:
            type: object
            required: [api_version, status]
            properties: {api_version: {type: string}, status: {enum: [alive, stalled]}, reason: {type: string}}
    Health:
      description: 200 only when every model is ready. With several models, `models` has each one's state.
      content:
        application/json:
          schema:
            allOf: [{$ref: "#/components/schemas/Readiness"}]
            required: [api_version, model]
            properties:
              api_version: {type: string}
              model: {type: [string, "null"]}
              models: {type: object, additionalProperties: {$ref: "#/components/schemas/Readiness"}}
    Error:
      description: >-
        400 invalid_request, 404 model_not_found, 413 request_too_large, 415 unsupported_media_type,
        422 unsupported_surface, 429 overloaded, 500 internal_error or 503 not_ready.
      content:
        application/json:
          schema:
            type: object
            required: [error]
            properties: {error: {$ref: "#/components/schemas/Error"}, detail: {type: string}}
    SystemOneError:
      description: >-
        As the other routes' errors, but overloaded is 529, and question_failed has the status of the question's
        error: 422 invalid_question, 400 max_length_exceeded, 500 invalid_model_output or 504 deadline_exceeded.
      content:
        application/json:
          schema:
            type: object
            required: [detail, code]
            additionalProperties: false
            properties:
              detail:
                oneOf:
                  - type: string
                  - type: array
                    items:
                      type: object
                      required: [loc, msg, type]
                      properties:
                        loc: {$ref: "#/components/schemas/Strings"}
                        msg: {type: string}
                        type: {type: string}
              code: {type: string}
              reason: {type: string}
              question: {type: string}
              state: {type: string}

  schemas:
    ToolCall:
      type: object
      required: [id, type, function]
      properties:
        id: {type: string}
        type: {const: function}
        function:
          type: object
          required: [name, arguments]
          properties: {name: {type: string}, arguments: {description: A JSON object as text., type: string}}
    Strings: {type: array, items: {type: string}}
    Probability: {type: number, minimum: 0, maximum: 1}
    Probabilities: {type: object, additionalProperties: {$ref: "#/components/schemas/Probability"}}
    Content: {description: Text or JSON., type: [string, object, array]}
    Description: {description: Non-blank text or JSON., type: [string, object, array, "null"]}
    Deadline: {description: Milliseconds from arrival., type: number, exclusiveMinimum: 0}
    ModelName: {description: "Left out, or `jev-latest`: the first served model that has the route.", type: [string, "null"]}
    Options:
      type: object
      additionalProperties: false
      properties:
        deadline_ms: {$ref: "#/components/schemas/Deadline"}
        return_meta: {type: boolean, default: false}
        max_tokens:
          description: "The scan budget, for a model whose card has `max_scan_tokens`. One under a window's length is raised to it."
          type: integer
          minimum: 1
        long_context: {description: Changes nothing; the full limit always applies., type: boolean}

    Choices:
      description: In place of `criteria`.
      type: array
      minItems: 1
      maxItems: 255
      items:
        type: object
        required: [key]
        additionalProperties: false
        properties: {key: {type: string, minLength: 1}, description: {$ref: "#/components/schemas/Description"}}
    Levels: {description: Lowest first., type: array, minItems: 2, maxItems: 10, items: {$ref: "#/components/schemas/Content"}}
    Question:
      type: object
      anyOf: [{required: [type]}, {required: [preset]}]
      unevaluatedProperties: false
      properties:
        over:
          description: "vela3: the state's fields to read. A span is clipped to a key given as a string; a list means its whole part."
          type: [string, array]
          items: {type: string}
        overflow: {description: vela3., enum: [window, truncate]}
        threshold: {description: For a set or a span., type: number, minimum: 0, maximum: 1}
        instructions: {$ref: "#/components/schemas/Description"}
        require_full_input: {description: "Adds `input_coverage` to the answer.", type: boolean}
      oneOf:
        - required: [type]
          properties:
            type: {const: choice}
            criteria:
              type: object
              minProperties: 2
              maxProperties: 255
              additionalProperties: {$ref: "#/components/schemas/Description"}
            choices: {$ref: "#/components/schemas/Choices"}
        - required: [type]
          properties:
            type: {const: noul}
            criteria:
              type: object
              additionalProperties: false
              properties:
                "true": {$ref: "#/components/schemas/Description"}
                "false": {$ref: "#/components/schemas/Description"}
            choices: {$ref: "#/components/schemas/Choices"}
        - required: [type]
          properties:
            type: {const: score}
            criteria: {$ref: "#/components/schemas/Levels"}
            levels: {$ref: "#/components/schemas/Levels"}
        - required: [type]
          properties:
            type: {enum: [set, span]}
            criteria: {type: object, minProperties: 1, maxProperties: 255, additionalProperties: {$ref: "#/components/schemas/Description"}}
            labels: {$ref: "#/components/schemas/Choices"}
        - required: [preset]
          properties: {preset: {enum: [pii, halu]}}
    Entry:
      type: object
      required: [state, questions]
      properties:
        state: {$ref: "#/components/schemas/Content"}
        questions:
          type: object
          minProperties: 1
          maxProperties: 1024
          additionalProperties: {$ref: "#/components/schemas/Question"}
        images: {description: "Base64 data URLs of PNG, JPEG or WebP files.", $ref: "#/components/schemas/Strings"}
        videos: {description: "Base64 data URLs of MP4, WebM, MOV or MKV files.", $ref: "#/components/schemas/Strings"}
        assets:
          description: Media by the placeholder that stands for each in the state.
          type: object
          additionalProperties:
            type: object
            additionalProperties: false
            oneOf: [{required: [data_base64]}, {required: [part]}]
            properties:
              type: {enum: [image, video], default: image}
              format: {description: Not trusted; the file's bytes decide., type: string}
              data_base64: {type: string}
              part: {description: The name of a part of the form., type: string}
        roles:
          description: For vela3; d3 and T5 read the whole state alike.
          type: [object, "null"]
          additionalProperties: {enum: [user, context, answer]}
    Form:
      description: The JSON request comes first. Each later part is a file that exactly one asset names.
      type: object
      required: [request]
      properties: {request: {type: object}}
      additionalProperties: {type: string, contentMediaType: application/octet-stream}
    SystemOneRequest:
      allOf: [{$ref: "#/components/schemas/Entry"}]
      unevaluatedProperties: false
      properties:
        model: {$ref: "#/components/schemas/ModelName"}
        options: {$ref: "#/components/schemas/Options"}
    BatchRequest:
      type: object
      required: [requests]
      additionalProperties: false
      properties:
        model: {$ref: "#/components/schemas/ModelName"}
        requests: {type: object, minProperties: 1, additionalProperties: {$ref: "#/components/schemas/Entry"}}
        options: {$ref: "#/components/schemas/Options"}
    DecisionsRequest:
      oneOf:
        - $ref: "#/components/schemas/SystemOneRequest"
        - type: object
          required: [states]
          additionalProperties: false
          properties:
            model: {$ref: "#/components/schemas/ModelName"}
            states: {type: object, minProperties: 1, additionalProperties: {$ref: "#/components/schemas/Entry"}}
            options: {$ref: "#/components/schemas/Options"}

    Answer:
      type: object
      required: [type]
      unevaluatedProperties: false
      properties:
        input_coverage: {const: complete}
        answered_by: {description: "The name of the student that answered. The model's own answers lack it.", type: string}
      oneOf:
        - required: [choice, confidence, probabilities]
          properties:
            type: {const: choice}
            choice: {type: string}
            abstain_probability: {$ref: "#/components/schemas/Probability"}
            confidence: {$ref: "#/components/schemas/Probability"}
            probabilities: {$ref: "#/components/schemas/Probabilities"}
        - required: [noul]
          properties:
            type: {const: noul}
            noul: {$ref: "#/components/schemas/Probability"}
        - required: [score, confidence, probabilities, legend]
          properties:
            type: {const: score}
            score: {type: number, minimum: 0}
            confidence: {$ref: "#/components/schemas/Probability"}
            probabilities: {$ref: "#/components/schemas/Probabilities"}
            legend: {type: object, additionalProperties: {type: string}}
        - description: A failed question, on /v1/decisions only.
          required: [error, reason]
          properties:
            type: {type: [string, "null"]}
            error: {enum: [invalid_question, max_length_exceeded, scan_budget_exceeded, invalid_input, invalid_model_output, deadline_exceeded]}
            reason: {type: string}
            message: {type: string}
    Usage:
      type: object
      required: [input_tokens, output_tokens]
      properties: {input_tokens: {type: integer}, output_tokens: {const: 0}}
    Meta:
      type: object
      required: [model_id, revision, model_sha256, dtype, numerics, engine, accelerator, device, queue_ms, compute_ms]
    Answers:
      type: object
      required: [model, answers, usage]
      additionalProperties: false
      properties:
        model: {type: string}
        answers: {type: object, additionalProperties: {$ref: "#/components/schemas/Answer"}}
        sets: {type: object, additionalProperties: {type: object, required: [selected, probabilities]}}
        spans: {type: object, additionalProperties: {$ref: "#/components/schemas/Stretches"}}
        thresholds: {$ref: "#/components/schemas/Probabilities"}
        usage: {$ref: "#/components/schemas/Usage"}
        meta: {$ref: "#/components/schemas/Meta"}
    DecisionsReply:
      oneOf:
        - $ref: "#/components/schemas/Answers"
        - type: object
          required: [model, states, usage]
          properties:
            model: {type: string}
            states: {type: object, additionalProperties: {$ref: "#/components/schemas/Answers"}}
            usage: {$ref: "#/components/schemas/Usage"}
            meta: {$ref: "#/components/schemas/Meta"}
    Error:
      type: object
      required: [code, message]
      properties: {param: {description: "The field at fault, on OpenAI's routes.", type: [string, "null"]}}
      additionalProperties: {type: string}

    Sampling:
      type: object
      properties:
        model: {type: string}
        user: {type: string}
        stream: {type: boolean}
        cache_salt: {description: Only requests with the same salt share a prefix., type: string, minLength: 1, maxLength: 1024}
        stream_options: {type: object, properties: {include_usage: {type: boolean}}}
        n: {$ref: "#/components/schemas/Count"}
        best_of: {$ref: "#/components/schemas/Count"}
        temperature: {type: number, minimum: 0}
        top_p: {type: number, exclusiveMinimum: 0, maximum: 1}
        top_k: {description: -1 is off., type: integer, minimum: -1}
        min_p: {type: number, minimum: 0, maximum: 1}
        presence_penalty: {type: number, minimum: -2, maximum: 2}
        frequency_penalty: {type: number, minimum: -2, maximum: 2}
        repetition_penalty: {type: number, exclusiveMinimum: 0}
        max_tokens: {$ref: "#/components/schemas/Count"}
        min_tokens: {type: integer, minimum: 0}
        stop: {type: [string, array], items: {type: string}}
        stop_token_ids: {type: array, items: {type: integer, minimum: 0}}
        include_stop_str_in_output: {type: boolean}
        ignore_eos: {type: boolean}
        prompt_logprobs: {type: integer, minimum: 0, maximum: 100}
        logit_bias: {type: object, additionalProperties: {type: number}}
        seed: {type: integer, minimum: 0}
        skip_special_tokens: {type: boolean}
        use_beam_search: {type: boolean}
        length_penalty: {type: number, minimum: -16, maximum: 16}
        response_format:
          type: object
          required: [type]
          additionalProperties: false
          properties:
            type: {enum: [text, json_object, json_schema]}
            json_schema:
              type: object
              additionalProperties: false
              properties:
                name: {type: string}
                description: {type: string}
                schema: {type: [object, boolean]}
                strict: {description: The schema is enforced either way., type: [boolean, "null"]}
        structured_outputs:
          description: One of `json`, `json_object`, `regex`, `choice` and `grammar`. Not with a JSON `response_format`.
          type: object
          properties:
            json: {description: "A schema, or its JSON text.", type: [object, string]}
            json_object: {type: boolean}
            regex: {type: string, minLength: 1}
            choice: {type: array, minItems: 1, items: {type: string}}
            grammar: {description: GBNF or Lark., type: string, minLength: 1}
            disable_any_whitespace: {description: JSON has one layout either way., type: boolean}
    Count: {type: integer, minimum: 1}
    Numbers: {type: array, items: {$ref: "#/components/schemas/Probability"}}
    TokenIds: {description: Run as they are; no special token is added., type: array, minItems: 1, items: {type: integer, minimum: 0}}
    Window:
      type: object
      required: [tokens]
      additionalProperties: false
      properties: {tokens: {type: integer, minimum: 2}, overlap: {type: integer, minimum: 0, default: 0}}
    TextOptions:
      type: object
      additionalProperties: false
      properties:
        deadline_ms: {$ref: "#/components/schemas/Deadline"}
        return_meta: {type: boolean, default: false}
        max_tokens: {$ref: "#/components/schemas/Count"}
        overflow: {enum: [reject, truncate], default: reject}
    ClassifyInput:
      description: A text, a pair, or for a grounded head a non-empty `answer`, with a `context` and a `question` if there are any.
      type: [string, object]
      propertyNames: {enum: [text, text_pair, context, question, answer]}
      additionalProperties: {type: string}
    ClassifyRequest:
      type: object
      required: [input]
      additionalProperties: false
      properties:
        model: {$ref: "#/components/schemas/ModelName"}
        head: {const: default}
        input:
          oneOf:
            - $ref: "#/components/schemas/ClassifyInput"
            - {type: array, minItems: 1, maxItems: 2048, items: {$ref: "#/components/schemas/ClassifyInput"}}
        options:
          type: object
          additionalProperties: false
          properties:
            deadline_ms: {$ref: "#/components/schemas/Deadline"}
            return_meta: {type: boolean, default: false}
            max_tokens: {$ref: "#/components/schemas/Count"}
            overflow: {description: The default is on the head's card., enum: [reject, truncate, window]}
            window: {$ref: "#/components/schemas/Window"}
            threshold: {$ref: "#/components/schemas/Probability"}
            return_tokens: {type: boolean, default: false}
    EmbeddingsRequest:
      type: object
      required: [input]
      additionalProperties: false
      properties:
        model: {$ref: "#/components/schemas/ModelName"}
        input:
          anyOf:
            - type: string
            - $ref: "#/components/schemas/TokenIds"
            - type: array
              minItems: 1
              maxItems: 2048
              items:
                anyOf:
                  - type: string
                  - $ref: "#/components/schemas/TokenIds"
                  - type: object
                    required: [type, text]
                    additionalProperties: false
                    properties: {type: {const: text}, text: {type: string}}
                  - description: For Omni. The URL is a base64 data URL.
                    type: object
                    required: [type, image_url]
                    additionalProperties: false
                    properties: {type: {const: image_url}, image_url: {type: object, required: [url], properties: {url: {type: string}}}}
                  - description: For Omni. The data is a WAV file in base64.
                    type: object
                    required: [type, input_audio]
                    additionalProperties: false
                    properties: {type: {const: input_audio}, input_audio: {type: object, required: [data], properties: {data: {type: string}}}}
        dimensions: {$ref: "#/components/schemas/Count"}
        layer: {$ref: "#/components/schemas/Count"}
        input_type: {enum: [query, document]}
        encoding_format: {description: base64 is little-endian float32., enum: [float, base64], default: float}
        user: {description: Unused., type: string}
        options: {$ref: "#/components/schemas/TextOptions"}
    RerankRequest:
      type: object
      required: [query, documents]
      additionalProperties: false
      properties:
        model: {$ref: "#/components/schemas/ModelName"}
        query: {type: string, minLength: 1}
        documents: {type: array, minItems: 1, maxItems: 1024, items: {type: string}}
        top_n: {$ref: "#/components/schemas/Count"}
        return_documents: {type: boolean, default: false}
        layer: {$ref: "#/components/schemas/Count"}
        dimensions: {$ref: "#/components/schemas/Count"}
        options: {$ref: "#/components/schemas/TextOptions"}

    Result:
      type: object
      required: [index]
      oneOf: [{required: [input]}, {required: [error]}]
      properties:
        index: {type: integer}
        error: {enum: [invalid_input, max_length_exceeded, scan_budget_exceeded, invalid_model_output, deadline_exceeded]}
        input:
          type: object
          required: [tokens, processed_tokens, truncated]
          additionalProperties: false
          properties:
            tokens: {type: integer}
            processed_tokens: {type: integer}
            truncated: {type: boolean}
            windows: {type: integer}
            tokens_lower_bound: {description: The text was not tokenized to its end., const: true}
    Stretches:
      description: Spans and tokens count code points, and windows count tokens. The end is exclusive.
      type: array
      items:
        type: object
        required: [start, end]
        additionalProperties: false
        properties:
          start: {type: integer}
          end: {type: integer}
          label: {type: string}
          text: {type: string}
          probability: {$ref: "#/components/schemas/Probability"}
          probabilities: {$ref: "#/components/schemas/Numbers"}
          scores: {$ref: "#/components/schemas/Numbers"}
    ClassifyReply:
      type: object
      required: [model, head, kind, labels, results, usage]
      properties:
        model: {type: string}
        head: {type: string}
        kind: {enum: [sequence, scores, token]}
        labels: {$ref: "#/components/schemas/Strings"}
        results:
          type: array
          items:
            allOf: [{$ref: "#/components/schemas/Result"}]
            unevaluatedProperties: false
            properties:
              label: {type: string}
              probabilities: {$ref: "#/components/schemas/Numbers"}
              scores: {$ref: "#/components/schemas/Numbers"}
              selected: {$ref: "#/components/schemas/Strings"}
              familiarity: {description: Of a learned pack. The share of held-out texts that were no more like those learned., type: number}
              unfamiliar: {description: Of a learned pack. The text is unlike all that was learned., type: boolean}
              answered_by: {description: Of a learned pack., enum: [ngrams, encoder]}
              windows: {$ref: "#/components/schemas/Stretches"}
              spans: {$ref: "#/components/schemas/Stretches"}
              tokens: {$ref: "#/components/schemas/Stretches"}
        usage: {$ref: "#/components/schemas/Usage"}
        meta: {$ref: "#/components/schemas/Meta"}
    EmbeddingsReply:
      type: object
      required: [object, model, data, usage]
      properties:
        object: {const: list}
        model: {type: string}
        data:
          type: array
          items:
            allOf: [{$ref: "#/components/schemas/Result"}]
            unevaluatedProperties: false
            properties:
              object: {const: embedding}
              embedding: {type: [array, string], items: {type: number}}
              message: {description: With `error`., type: string}
        usage: {type: object, required: [prompt_tokens, total_tokens], additionalProperties: {type: integer}}
        meta: {$ref: "#/components/schemas/Meta"}
    RerankReply:
      type: object
      required: [model, results, usage]
      properties:
        model: {type: string}
        results:
          description: By descending logit, then the documents that failed.
          type: array
          items:
            allOf: [{$ref: "#/components/schemas/Result"}]
            unevaluatedProperties: false
            properties:
              logit: {type: number}
              relevance_score: {$ref: "#/components/schemas/Probability"}
              document: {type: string}
        usage: {$ref: "#/components/schemas/Usage"}
        meta: {$ref: "#/components/schemas/Meta"}

    Readiness:
      type: object
      required: [status, reason]
      properties:
        status: {enum: [starting, loading, ready, degraded, failed]}
        reason: {type: [string, "null"]}
    Card:
      type: object
      required: [id, object, family, surfaces, ready]
      properties:
        id: {type: string}
        object: {const: model}
        family: {type: string}
        surfaces: {$ref: "#/components/schemas/Strings"}
        ready: {type: boolean}
        repo: {type: [string, "null"]}
        revision: {type: [string, "null"]}
        model_sha256: {type: string}
        licence: {type: [string, "null"]}
        parameters: {type: integer}
        question_types: {$ref: "#/components/schemas/Strings"}
        modalities: {$ref: "#/components/schemas/Strings"}
        heads: {type: array, items: {type: object, required: [name, kind, labels, inputs, overflow]}}
        embedding: {type: object, required: [dimensions, layers, modalities, normalized, pooling, input_types]}
        rerank: {type: object, required: [exits, default]}
        limits: {type: object, additionalProperties: {type: integer}}
        engine_args: {type: object}
        device: {type: string}
        threads: {description: The process's budget of busy cores., type: integer}
        device_reason: {description: Why this device was chosen., type: string}
        placement: {description: "By graph and execution provider: `nodes`, `heavy_nodes`, `share` of the estimated multiply-adds, and `pieces`.", type: object}
        dtype: {type: string}
        numerics: {enum: [exact, approximate]}
        golden: {type: object}
        student: {description: "The student in front of this model, with its questions and its budget.", type: object}
        drift: {description: A quantized pack's distance from float32., type: [object, "null"]}
