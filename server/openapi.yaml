openapi: 3.1.0
info:
  title: Sluice
  version: "1"
  description: >-
    Sluice speaks the APIs of OpenAI, Anthropic and Ollama, and has a few routes of its own.
    Unknown fields are ignored. Images, audio and required hosted tools get a 400.
security: [{}, {bearer: []}, {header: []}]

paths:
  /health:
    get:
      summary: 200 once requests can be served
      security: []
      responses: &plain
        "200": {description: Success., content: {application/json: {schema: {type: object}}}}
        default: &error {$ref: "#/components/responses/Error"}
  /openapi.json:
    get: {summary: This document, security: [], responses: *plain}
  /metrics:
    get:
      summary: Prometheus metrics
      responses: {"200": {description: Success., content: {text/plain: {schema: {type: string}}}}, default: *error}

  /v1/models:
    get: {summary: List the models, tags: [OpenAI], responses: *plain}
  /v1/models/{model}:
    parameters: [{name: model, in: path, required: true, schema: {type: string}}]
    get: {summary: Describe a model, tags: [OpenAI], responses: *plain}
  /v1/chat/completions:
    post:
      summary: Answer a conversation
      tags: [OpenAI]
      requestBody:
        required: true
        content:
          application/json:
            example: {messages: [{role: user, content: Hello}], max_tokens: 8}
            schema:
              allOf: [{$ref: "#/components/schemas/Generation"}, {$ref: "#/components/schemas/Chat"}]
              required: [messages]
              properties:
                logprobs: {type: boolean}
                top_logprobs: &top {type: integer, minimum: 0, maximum: 20}
      responses: &events
        "200":
          description: The reply, or with stream its events. The last JSON event carries stats.
          content:
            application/json: &measured {schema: {$ref: "#/components/schemas/Measured"}}
            text/event-stream: {schema: {type: string}}
        default: *error
  /v1/completions:
    post:
      summary: Continue one prompt or several
      tags: [OpenAI]
      requestBody:
        required: true
        content:
          application/json:
            example: {prompt: Once upon a time, max_tokens: 8}
            schema:
              allOf: [{$ref: "#/components/schemas/Generation"}]
              required: [prompt]
              properties:
                prompt: {$ref: "#/components/schemas/Inputs"}
                logprobs: *top
                echo: {type: boolean}
      responses: *events
  /v1/embeddings:
    post:
      summary: Embed texts
      tags: [OpenAI]
      requestBody:
        required: true
        content:
          application/json:
            example: {input: [one, two]}
            schema:
              allOf: [{$ref: "#/components/schemas/Embed"}]
              properties: {encoding_format: {enum: [float, base64]}}
      responses: &withStats
        "200": {description: Success., content: {application/json: *measured}}
        default: *error
  /v1/responses:
    post:
      summary: Create a response
      tags: [OpenAI]
      requestBody:
        required: true
        content:
          application/json:
            example: {input: Hello, max_output_tokens: 8}
            schema:
              allOf: [{$ref: "#/components/schemas/Options"}]
              properties:
                model: &string {type: string}
                instructions: *string
                input: &stringOrObjects {type: [string, array], items: {type: object}}
                previous_response_id: *string
                store: {type: boolean, default: true}
                tools: &objects {type: array, items: {type: object}}
                tool_choice: {type: [string, object]}
                parallel_tool_calls: {type: boolean}
                max_output_tokens: {type: integer}
                text: {type: object, properties: {format: {type: object}}}
                reasoning: {type: object, properties: {effort: *string}}
                chat_template_kwargs: {type: object}
                include: &strings {type: array, items: *string}
                top_logprobs: *top
                metadata: {type: object}
                stream: {type: boolean}
      responses: *events
  /v1/responses/{id}:
    parameters: &id [{name: id, in: path, required: true, schema: *string}]
    get: {summary: Read a stored response, tags: [OpenAI], responses: *withStats}
    delete: {summary: Forget a stored response, tags: [OpenAI], responses: *plain}

  /v1/messages:
    post:
      summary: Answer a conversation
      tags: [Anthropic]
      requestBody: &messages
        required: true
        content:
          application/json:
            example: {messages: [{role: user, content: Hello}], max_tokens: 8}
            schema: {$ref: "#/components/schemas/Messages"}
      responses: *events
  /v1/messages/count_tokens:
    post: {summary: Count a conversation's tokens, tags: [Anthropic], requestBody: *messages, responses: *plain}

  /api/chat:
    post:
      summary: Answer a conversation
      tags: [Ollama]
      requestBody:
        required: true
        content:
          application/json:
            example: {messages: [{role: user, content: Hello}], stream: false, options: {num_predict: 8}}
            schema:
              allOf: [{$ref: "#/components/schemas/Ollama"}]
              properties: {messages: *objects, tools: *objects}
      responses: &lines
        "200":
          description: One object a line, the last with stats; or with stream false, one object.
          content: {application/json: *measured, application/x-ndjson: {schema: *string}}
        default: *error
  /api/generate:
    post:
      summary: Answer a prompt
      tags: [Ollama]
      requestBody:
        required: true
        content:
          application/json:
            example: {prompt: Hello, stream: false, options: {num_predict: 8}}
            schema:
              allOf: [{$ref: "#/components/schemas/Ollama"}]
              properties: {prompt: *string, system: *string, raw: {type: boolean}}
      responses: *lines
  /api/embed:
    post:
      summary: Embed texts
      tags: [Ollama]
      requestBody:
        required: true
        content: {application/json: {example: {input: one}, schema: {$ref: "#/components/schemas/Embed"}}}
      responses: *withStats
  /api/show:
    post:
      summary: Load and describe a model
      tags: [Ollama]
      requestBody:
        required: true
        content: {application/json: {example: {}, schema: {type: object, properties: {model: *string}}}}
      responses: *plain
  /api/tags:
    get: {summary: List the models, tags: [Ollama], responses: *plain}
  /api/ps:
    get: {summary: List the loaded models, tags: [Ollama], responses: *plain}
  /api/version:
    get: {summary: The version of Ollama's API and of Sluice, tags: [Ollama], responses: *plain}

  /v1/score:
    post:
      summary: Score each question's candidates after one context
      tags: [Sluice]
      requestBody:
        required: true
        content:
          application/json:
            example: {context: The sky is blue., questions: [{prompt: " Is it?", candidates: [" yes", " no"]}]}
            schema:
              description: Send either context or messages.
              allOf: [{$ref: "#/components/schemas/Chat"}]
              required: [questions]
              properties:
                model: *string
                context: &input {$ref: "#/components/schemas/Input"}
                cache_prompt: &cache {type: boolean, default: true, description: False reuses and keeps no prefix.}
                questions:
                  type: array
                  items: {type: object, required: [candidates], properties: {prompt: *input, candidates: {type: array, items: *input}}}
      responses:
        "200":
          description: One result per question.
          content:
            application/json:
              schema:
                allOf: [{$ref: "#/components/schemas/Measured"}]
                properties:
                  results:
                    type: array
                    items:
                      type: object
                      properties: {logprobs: &numbers {type: array, items: {type: number}}, probabilities: *numbers, best: {type: integer}}
        default: *error
  /v1/prefixes:
    get: {summary: List the pinned prefixes, tags: [Sluice], responses: *plain}
    post:
      summary: Prefill a prefix and pin it
      tags: [Sluice]
      requestBody:
        required: true
        content:
          application/json:
            example: {messages: [{role: system, content: You answer briefly.}]}
            schema:
              description: Send either prompt or messages.
              allOf: [{$ref: "#/components/schemas/Chat"}]
              properties: {model: *string, prompt: *input}
      responses: *withStats
  /v1/prefixes/{id}:
    parameters: *id
    delete: {summary: Release a pinned prefix, tags: [Sluice], responses: *plain}
  /tokenize:
    post:
      summary: Turn text into tokens
      tags: [Sluice]
      requestBody:
        required: true
        content:
          application/json:
            example: {content: Hello}
            schema:
              type: object
              properties:
                model: *string
                content: *string
                add_special: {type: boolean, default: false}
                parse_special: {type: boolean, default: true}
                with_pieces: {type: boolean, default: false}
      responses: *plain
  /detokenize:
    post:
      summary: Turn tokens into text
      tags: [Sluice]
      requestBody:
        required: true
        content:
          application/json:
            example: {tokens: [72, 105]}
            schema: {type: object, properties: {model: *string, tokens: {type: array, items: {type: integer}}}}
      responses: *plain
  /apply-template:
    post:
      summary: Show the prompt that a conversation becomes
      tags: [Sluice]
      requestBody:
        required: true
        content:
          application/json:
            example: {messages: [{role: user, content: Hello}]}
            schema: {allOf: [{$ref: "#/components/schemas/Chat"}], required: [messages], properties: {model: *string}}
      responses: *plain

components:
  securitySchemes:
    bearer: {type: http, scheme: bearer}
    header: {type: apiKey, in: header, name: x-api-key}
  responses:
    Error:
      description: The error, in the shape of the route's dialect. 429 and 503 come with Retry-After.
      content:
        application/json:
          schema:
            type: object
            required: [error]
            properties:
              error:
                type: [object, string]
                properties: {message: *string, type: *string, param: {type: [string, "null"]}, code: {type: [string, "null"]}}
  schemas:
    Input:
      description: Text, in which control-token text means the control token, or token ids.
      type: [string, array]
      items: {type: integer}
    Inputs:
      anyOf: [*input, {type: array, items: *input}]
    Options:
      type: object
      properties:
        temperature: {type: number, minimum: 0, maximum: 100}
        top_k: {type: integer, minimum: -1}
        top_p: &fraction {type: number, minimum: 0, maximum: 1}
        min_p: *fraction
        repeat_penalty: &repeat {type: number, minimum: 0, maximum: 100}
        repetition_penalty: *repeat
        repeat_last_n: {type: integer, minimum: -1}
        presence_penalty: &penalty {type: number, minimum: -2, maximum: 2}
        frequency_penalty: *penalty
        logit_bias: {type: object, additionalProperties: {type: number}}
        seed: {type: integer}
        stop: {type: [string, array], items: *string, maxItems: 64}
        ignore_eos: {type: boolean}
        cache_prompt: *cache
        grammar: {type: string, description: GBNF with the start rule root.}
    Generation:
      allOf: [{$ref: "#/components/schemas/Options"}]
      properties:
        model: *string
        "n": {type: integer, minimum: 1, maximum: 128}
        max_tokens: {type: integer}
        max_completion_tokens: {type: integer}
        response_format:
          type: object
          properties:
            type: {enum: [text, json_object, json_schema]}
            json_schema: {type: object, properties: {schema: {type: object}, strict: {type: boolean}}}
        stream: {type: boolean}
        stream_options: {type: object, properties: {include_usage: {type: boolean}}}
        return_progress: {type: boolean, description: Adds chunks with prompt_progress to a stream.}
    Chat:
      type: object
      properties:
        messages:
          type: array
          maxItems: 10000
          items:
            type: object
            required: [role]
            properties:
              role: {enum: [system, developer, user, assistant, tool]}
              content: {type: [string, array, "null"], items: {type: object}}
              reasoning_content: *string
              tool_calls: *objects
              tool_call_id: *string
        tools: {type: array, items: {type: object}, maxItems: 512}
        tool_choice: {type: [string, object]}
        parallel_tool_calls: {type: boolean}
        reasoning_effort: *string
        chat_template_kwargs: {type: object}
        continue_final_message: {type: boolean}
        add_generation_prompt: {type: boolean}
    Messages:
      allOf: [{$ref: "#/components/schemas/Options"}]
      required: [messages]
      properties:
        model: *string
        system: *stringOrObjects
        messages: *objects
        max_tokens: {type: integer}
        stop_sequences: *strings
        tools: *objects
        tool_choice: {type: object, properties: {type: {enum: [auto, any, tool, none]}, name: *string}}
        thinking: {type: object, properties: {type: {enum: [enabled, adaptive, disabled]}}}
        output_config: {type: object, properties: {effort: *string, format: {type: object}}}
        chat_template_kwargs: {type: object}
        stream: {type: boolean}
    Ollama:
      type: object
      properties:
        model: *string
        options:
          allOf: [{$ref: "#/components/schemas/Options"}]
          properties: {num_predict: {type: integer}, tool_choice: {enum: [auto, none, required]}}
        format: {type: [string, object]}
        think: {type: [boolean, string]}
        logprobs: {type: boolean}
        top_logprobs: *top
        cache_prompt: *cache
        chat_template_kwargs: {type: object}
        stream: {type: boolean, default: true}
    Embed:
      type: object
      required: [input]
      properties: {model: *string, input: {$ref: "#/components/schemas/Inputs"}, dimensions: {type: integer, minimum: 1}}
    Measured:
      description: The dialect's standard fields, and stats.
      type: object
      properties: {stats: {$ref: "#/components/schemas/Stats"}}
    Stats:
      type: object
      properties:
        queue_ms: &number {type: number}
        ttft_ms: *number
        prefill_ms: *number
        decode_ms: *number
        prefill_tps: *number
        decode_tps: *number
        itl_ms: {type: object, properties: {p50: *number, p95: *number, p99: *number}}
        experts:
          allOf: [&counts {$ref: "#/components/schemas/ExpertCounts"}]
          properties: {prefill: *counts, decode: *counts}
        kv:
          type: object
          properties:
            cached_tokens: &integer {type: integer}
            computed_tokens: *integer
            restored_tokens: *integer
            branches: *integer
            bytes: *integer
    ExpertCounts:
      type: object
      properties:
        hits: *integer
        misses: *integer
        hit_rate: *fraction
        stall_ms: *number
        ssd_bytes: *integer
        ssd_read_ms: *number
        prefetched: *integer
        prefetch_used: *integer
        ram_hits: *integer
