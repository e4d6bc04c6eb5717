openapi: 3.1.0
info:
  title: Pico
  version: "1"
  description: >-
    Durable streams over HTTP. A stream is a Kafka topic, and a record's seq is its offset. A parameter
    or a Pico- header that an operation does not take is refused with 400.
servers:
  - url: http://127.0.0.1:4437
security: [{}, {token: []}]

paths:
  /:
    get:
      operationId: listStreams
      summary: List streams in the order of their Kafka names
      parameters:
        - {name: prefix, in: query, schema: {type: string}}
        - {name: start_after, in: query, description: The last name of the page before., schema: {type: string}}
        - {name: limit, in: query, description: A page has at most 1000., schema: {$ref: "#/components/schemas/Count"}}
      responses:
        "200":
          description: One page.
          content:
            application/json:
              schema:
                type: object
                required: [streams, has_more]
                additionalProperties: false
                properties:
                  streams: {type: array, items: {$ref: "#/components/schemas/Listed"}}
                  has_more: {type: boolean}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /{name}:
    parameters:
      - $ref: "#/components/parameters/Name"
    put:
      operationId: createStream
      summary: Create a stream
      description: The request's Content-Type becomes the stream's, and is application/octet-stream if absent.
      parameters:
        - {name: Pico-Partitions, in: header, schema: {$ref: "#/components/schemas/Partitions"}}
        - {name: Pico-Retention-Ms, in: header, schema: {$ref: "#/components/schemas/Retention"}}
        - {name: Pico-Retention-Bytes, in: header, schema: {$ref: "#/components/schemas/Retention"}}
        - name: Pico-TTL
          in: header
          description: Delete the stream after so many seconds with no append or read. Not with Pico-Expires-At.
          schema: {type: integer, minimum: 0, maximum: 3153600000}
        - {name: Pico-Expires-At, in: header, description: Delete the stream then., schema: {type: string, format: date-time}}
        - {name: Pico-Closed, in: header, schema: {type: boolean}}
      responses:
        "200": {$ref: "#/components/responses/Described"}
        "201": {$ref: "#/components/responses/Described"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "409": {$ref: "#/components/responses/Conflict"}
        "503": {$ref: "#/components/responses/Unavailable"}
    post:
      operationId: append
      summary: Append records, close a partition or trim one
      description: All of a request's records are stored, or none is. The answer comes once they are durable.
      parameters:
        - $ref: "#/components/parameters/Partition"
        - {name: lines, in: query, description: Make a record of each line that is not empty., allowEmptyValue: true, schema: {type: boolean}}
        - {name: Pico-Key, in: header, description: The key of each record. Not with a batch., schema: {type: string}}
        - {name: Pico-Producer-Id, in: header, description: "With the epoch and the seq, appends exactly once.", schema: {type: string, minLength: 1, maxLength: 256}}
        - {name: Pico-Producer-Epoch, in: header, schema: {$ref: "#/components/schemas/ProducerNumber"}}
        - {name: Pico-Producer-Seq, in: header, description: Counts requests from 0 in each epoch., schema: {$ref: "#/components/schemas/ProducerNumber"}}
        - {name: Pico-Match-Seq, in: header, description: Append only if this is the next seq., schema: {$ref: "#/components/schemas/Seq"}}
        - {name: Pico-Closed, in: header, description: Close the partition after these records., schema: {type: boolean}}
        - {name: Pico-Trim-Seq, in: header, description: "Drop the records before this. It goes alone, with no body.", schema: {$ref: "#/components/schemas/Seq"}}
      requestBody:
        description: A batch, or with any other media type one record.
        content:
          application/octet-stream:
            schema: {type: string, format: binary}
          application/vnd.picomq.batch+json:
            schema:
              type: object
              required: [records]
              additionalProperties: false
              properties:
                records: {type: array, minItems: 1, items: {$ref: "#/components/schemas/NewRecord"}}
          application/vnd.picomq.batch:
            schema: {type: string, format: binary}
      responses:
        "200":
          description: Done, now or by the request that this one repeats.
          headers:
            Pico-Next-Seq: {required: true, schema: {$ref: "#/components/schemas/Seq"}}
            Pico-Start-Seq: {description: "Of the first record, or after a trim of the partition.", schema: {$ref: "#/components/schemas/Seq"}}
            Pico-Partition: {schema: {type: integer, minimum: 0}}
            Pico-Duplicate: {description: "True if the producer has stored this request before, so nothing was stored now.", schema: {type: boolean}}
            Pico-Timestamp: {description: Unix milliseconds. Absent for a repeat., schema: {type: integer}}
            Pico-Producer-Epoch: {schema: {$ref: "#/components/schemas/ProducerNumber"}}
            Pico-Producer-Seq: {schema: {$ref: "#/components/schemas/ProducerNumber"}}
            Pico-Closed: {$ref: "#/components/headers/Flag"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "408": {$ref: "#/components/responses/TooSlow"}
        "409": {$ref: "#/components/responses/Conflict"}
        "412": {$ref: "#/components/responses/MatchFailed"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "503": {$ref: "#/components/responses/Unavailable"}
        "504": {$ref: "#/components/responses/Unknown"}
    get:
      operationId: read
      summary: Read a page, or follow a partition
      parameters:
        - $ref: "#/components/parameters/Partition"
        - name: seq
          in: query
          description: "Where to start: a seq, an event's id, or now. Not with since or last."
          schema: {anyOf: [{$ref: "#/components/schemas/Seq"}, {$ref: "#/components/schemas/EventId"}, {type: string, const: now}]}
        - {name: since, in: query, description: "RFC 3339, a date, Unix milliseconds, or an age such as 15m.", schema: {type: string}}
        - {name: last, in: query, description: "Start so many records before the end, whatever gaps the seqs have.", schema: {$ref: "#/components/schemas/Count"}}
        - {name: count, in: query, schema: {$ref: "#/components/schemas/Count"}}
        - {name: bytes, in: query, description: "A page has at most 16 MiB. Without it, lines and raw go on to the end or to count.", schema: {$ref: "#/components/schemas/Count"}}
        - {name: format, in: query, schema: {type: string, enum: [json, binary, exact, raw, lines], default: json}}
        - {name: live, in: query, schema: {type: string, enum: [long-poll, sse]}}
        - {name: cursor, in: query, description: The last answer's Pico-Cursor., schema: {type: string}}
        - {name: If-None-Match, in: header, schema: {type: string}}
        - {name: Last-Event-ID, in: header, description: "Where events resume: an event's id, or a seq.", schema: {anyOf: [{$ref: "#/components/schemas/Seq"}, {$ref: "#/components/schemas/EventId"}]}}
      responses:
        "200":
          description: Records. Of these headers, events have only Pico-Stream-Id.
          headers:
            Pico-Next-Seq: {schema: {$ref: "#/components/schemas/Seq"}}
            Pico-Start-Seq: {description: Where the partition starts., schema: {$ref: "#/components/schemas/Seq"}}
            Pico-Stream-Id: {description: Differs once the stream has been deleted and made again., schema: {type: string}}
            Pico-Up-To-Date: {$ref: "#/components/headers/Flag"}
            Pico-Closed: {$ref: "#/components/headers/Flag"}
            Pico-Cursor: {schema: {type: string}}
            ETag: {schema: {type: string}}
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Record"}}
            application/vnd.picomq.batch: {}
            text/plain: {}
            text/event-stream: {}
            "*/*": {}
        "204":
          description: A live read has ended with no record.
          headers:
            Pico-Next-Seq: {required: true, schema: {$ref: "#/components/schemas/Seq"}}
            Pico-Closed: {$ref: "#/components/headers/Flag"}
        "304": {description: The page has the entity tag that was sent.}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "410": {$ref: "#/components/responses/Gone"}
        "500": {$ref: "#/components/responses/Damaged"}
        "503": {$ref: "#/components/responses/Unavailable"}
    head:
      operationId: inspectStream
      summary: Describe a stream, and one of its partitions
      description: With any other parameter of a read, it gives that read's status and headers instead, and never waits.
      parameters:
        - $ref: "#/components/parameters/Partition"
      responses:
        "200": {$ref: "#/components/responses/Described"}
        "400": {description: The request is malformed.}
        "401": {description: The request needs a valid token.}
        "403": {description: The request is not allowed.}
        "404": {description: There is no such stream.}
        "503": {description: Try again.}
    delete:
      operationId: deleteStream
      summary: Delete a stream
      responses:
        "204": {description: Its name is free.}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /_streams/{name}:
    parameters:
      - $ref: "#/components/parameters/Name"
    get:
      operationId: getSettings
      summary: Show a stream's settings
      responses:
        "200": {$ref: "#/components/responses/Settings"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "503": {$ref: "#/components/responses/Unavailable"}
    patch:
      operationId: changeSettings
      summary: Change the settings that are given
      description: Null unsets a retention. Partitions only grow, and kafkaTopic cannot change.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Settings"}
      responses:
        "200": {$ref: "#/components/responses/Settings"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {$ref: "#/components/responses/Conflict"}
        "503": {$ref: "#/components/responses/Unavailable"}

components:
  securitySchemes:
    token: {type: http, scheme: bearer, description: Needed if the node has --auth required.}

  parameters:
    Name:
      name: name
      in: path
      required: true
      description: UTF-8 with no control characters, of up to 1024 bytes. A slash and a dot in it are the same.
      schema: {type: string, minLength: 1, maxLength: 1024}
      example: orders.eu
    Partition:
      name: partition
      in: query
      description: Counting from 0. A stream with several needs it, except for a plain append.
      schema: {type: integer, minimum: 0, maximum: 9999}

  headers:
    Flag: {description: Absent unless true., schema: {type: boolean}}

  responses:
    Described:
      description: The stream's settings, with its media type in Content-Type.
      headers:
        Pico-Partitions: {required: true, schema: {$ref: "#/components/schemas/Partitions"}}
        Pico-Kafka-Topic: {description: Absent if Kafka cannot spell the name., schema: {type: string}}
        Pico-Start-Seq: {schema: {$ref: "#/components/schemas/Seq"}}
        Pico-Next-Seq: {schema: {$ref: "#/components/schemas/Seq"}}
        Pico-Closed: {$ref: "#/components/headers/Flag"}
        Pico-Retention-Ms: {schema: {$ref: "#/components/schemas/Retention"}}
        Pico-Retention-Bytes: {schema: {$ref: "#/components/schemas/Retention"}}
        Pico-TTL: {schema: {type: integer, minimum: 0}}
        Pico-Expires-At: {schema: {type: string, format: date-time}}
    Settings:
      description: The stream's settings.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Settings"}
    BadRequest:
      description: The request is malformed, and the message says where.
      content: &error
        application/json:
          schema: {$ref: "#/components/schemas/Error"}
    Unauthenticated: {description: "The token is missing, wrong, expired or revoked.", content: *error}
    Forbidden:
      description: The request is not allowed, or its producer has been fenced.
      headers:
        Pico-Producer-Epoch: {schema: {$ref: "#/components/schemas/ProducerNumber"}}
      content: *error
    NotFound: {description: There is no such stream., content: *error}
    TooSlow: {description: The body stalled., content: *error}
    Conflict:
      description: The stream has other settings or is closed, or the producer has skipped a seq or used one again for a request that is not known to be the same.
      headers:
        Pico-Expected-Seq: {schema: {$ref: "#/components/schemas/ProducerNumber"}}
        Pico-Received-Seq: {schema: {$ref: "#/components/schemas/ProducerNumber"}}
      content: *error
    Gone: {description: "The stream was made again after the cursor or the event's id was given, or was trimmed during the read.", content: *error}
    MatchFailed: {description: The partition ends elsewhere., content: *error}
    TooLarge: {description: The append is over a limit., content: *error}
    Damaged: {description: Stored data is damaged., content: *error}
    Unavailable: {description: Nothing was written. Try again after Retry-After., content: *error}
    Unknown: {description: The append may yet be stored., content: *error}

  schemas:
    Seq: {type: integer, format: int64, minimum: 0, maximum: 9223372036854775807}
    EventId: {type: string, pattern: "^[0-9]{1,18}@[0-9a-f]{32}$", description: A seq and the stream's id.}
    Count: {type: integer, format: int64, minimum: 1, maximum: 9223372036854775807}
    Retention: {type: integer, format: int64, minimum: -1, maximum: 9223372036854775807, description: -1 keeps everything.}
    Partitions: {type: integer, minimum: 1, maximum: 10000}
    ProducerNumber: {type: integer, format: int64, minimum: 0, maximum: 9007199254740991}
    Text: {type: [string, "null"]}
    Base64: {type: [string, "null"], contentEncoding: base64}
    NewRecord:
      type: object
      description: Bytes that are not UTF-8 go in the members that end in _b64. A null body is a tombstone.
      additionalProperties: false
      oneOf: [{required: [body]}, {required: [body_b64]}]
      not: {required: [key, key_b64]}
      properties:
        key: {$ref: "#/components/schemas/Text"}
        key_b64: {$ref: "#/components/schemas/Base64"}
        headers: {type: [object, "null"], additionalProperties: {$ref: "#/components/schemas/Text"}}
        headers_b64: {type: [object, "null"], additionalProperties: {$ref: "#/components/schemas/Base64"}}
        body: {$ref: "#/components/schemas/Text"}
        body_b64: {$ref: "#/components/schemas/Base64"}
    Record:
      type: object
      required: [seq, timestamp, headers]
      additionalProperties: false
      properties:
        seq: {$ref: "#/components/schemas/Seq"}
        timestamp: {type: integer, format: int64, description: Unix milliseconds.}
        key: {$ref: "#/components/schemas/Text"}
        key_b64: {$ref: "#/components/schemas/Base64"}
        headers: {type: object, additionalProperties: {$ref: "#/components/schemas/Text"}}
        headers_b64: {type: object, additionalProperties: {$ref: "#/components/schemas/Base64"}}
        body: {$ref: "#/components/schemas/Text"}
        body_b64: {$ref: "#/components/schemas/Base64"}
    Listed:
      type: object
      description: With several partitions, start_seq, next_seq and closed are null.
      required: [name, content_type, partitions, start_seq, next_seq, closed, ttl, expires_at]
      additionalProperties: false
      properties:
        name: {type: string}
        content_type: {type: string}
        partitions: {$ref: "#/components/schemas/Partitions"}
        start_seq: {type: [integer, "null"], minimum: 0}
        next_seq: {type: [integer, "null"], minimum: 0}
        closed: {type: [boolean, "null"]}
        ttl: {type: [integer, "null"], minimum: 0}
        expires_at: {type: [string, "null"], format: date-time}
    Settings:
      type: object
      additionalProperties: false
      properties:
        kafkaTopic: {type: [string, "null"]}
        partitions: {$ref: "#/components/schemas/Partitions"}
        retentionMs: {anyOf: [{$ref: "#/components/schemas/Retention"}, {type: "null"}]}
        retentionBytes: {anyOf: [{$ref: "#/components/schemas/Retention"}, {type: "null"}]}
    Error:
      type: object
      required: [error, message]
      additionalProperties: false
      properties:
        error:
          type: string
          enum: [bad_request, unauthenticated, permission_denied, fenced, not_found, method_not_allowed, too_slow, conflict,
                 closed, sequence_gap, sequence_reused, sequence_too_old, recreated, gone, match_failed, too_large, durability, internal, unavailable, timeout]
        message: {type: string}
        next_seq: {$ref: "#/components/schemas/Seq"}
