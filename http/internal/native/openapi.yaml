openapi: 3.1.0
info:
  title: Pico
  version: "1"
  description: >-
    Create topics, append records and read them over HTTP. These are the same topics that Kafka clients use,
    and a record's seq is its Kafka offset. Some paths, headers and fields call a topic a stream. A request
    gets 400 if it has a query parameter or a Pico- header that does not apply to its operation.
servers:
  - url: http://127.0.0.1:4437
security: [{}, {token: []}]

paths:
  /:
    get:
      operationId: listStreams
      summary: List topics in the order of their Kafka names
      parameters:
        - {name: prefix, in: query, schema: {type: string}}
        - {name: start_after, in: query, description: Continue after this name. Pass the last name of the previous page., schema: {type: string}}
        - {name: limit, in: query, description: The most topics to list. A page never has more than 1000., schema: {$ref: "#/components/schemas/Count"}}
      responses:
        "200":
          description: One page of topics.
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
      summary: Create a topic
      description: The request's Content-Type becomes the topic's content type. The default is application/octet-stream.
      parameters:
        - {name: Pico-Partitions, in: header, schema: {$ref: "#/components/schemas/Partitions"}}
        - {name: Pico-Retention-Ms, in: header, schema: {$ref: "#/components/schemas/Retention"}}
        - {name: Pico-Retention-Bytes, in: header, schema: {$ref: "#/components/schemas/Retention"}}
        - name: Pico-TTL
          in: header
          description: Delete the topic after this many seconds without an append or a read. Cannot be combined with Pico-Expires-At.
          schema: {type: integer, minimum: 0, maximum: 3153600000}
        - {name: Pico-Expires-At, in: header, description: Delete the topic at this time., schema: {type: string, format: date-time}}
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
      summary: Append records to a partition, or close or trim it
      description: Either all of the request's records are stored or none of them is. The response is sent once they are durable.
      parameters:
        - $ref: "#/components/parameters/Partition"
        - {name: lines, in: query, description: Append each non-empty line of the body as one record., allowEmptyValue: true, schema: {type: boolean}}
        - {name: Pico-Key, in: header, description: The key of every record. Cannot be used with a batch., schema: {type: string}}
        - {name: Pico-Producer-Id, in: header, description: "The producer's name. Send it with Pico-Producer-Epoch and Pico-Producer-Seq, and a retry is stored only once.", schema: {type: string, minLength: 1, maxLength: 256}}
        - {name: Pico-Producer-Epoch, in: header, schema: {$ref: "#/components/schemas/ProducerNumber"}}
        - {name: Pico-Producer-Seq, in: header, description: Numbers the producer's requests to this partition. It starts at 0 in each epoch., schema: {$ref: "#/components/schemas/ProducerNumber"}}
        - {name: Pico-Match-Seq, in: header, description: Append only if the partition's next seq is this number., schema: {$ref: "#/components/schemas/Seq"}}
        - {name: Pico-Closed, in: header, description: Close the partition after appending these records. This cannot be undone., schema: {type: boolean}}
        - {name: Pico-Trim-Seq, in: header, description: "Delete the records before this seq. The request must have no body and no other Pico- header.", schema: {$ref: "#/components/schemas/Seq"}}
      requestBody:
        description: A batch in one of the two batch media types. With any other media type, the body is the value of one record.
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
          description: The change is durable. If this request is a retry, the original request may have made the change.
          headers:
            Pico-Next-Seq: {required: true, schema: {$ref: "#/components/schemas/Seq"}}
            Pico-Start-Seq: {description: "After an append, the seq of the first record. After a trim, the partition's new start.", schema: {$ref: "#/components/schemas/Seq"}}
            Pico-Partition: {schema: {type: integer, minimum: 0}}
            Pico-Duplicate: {description: "True if this request is a retry of one that was already stored, so nothing was stored again.", schema: {type: boolean}}
            Pico-Timestamp: {description: The records' timestamp in Unix milliseconds. Absent for a duplicate., schema: {type: integer}}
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
      summary: Read a page of records, or wait for new records
      parameters:
        - $ref: "#/components/parameters/Partition"
        - name: seq
          in: query
          description: "Where to start: a seq, an event's id, or now for the partition's end. Cannot be combined with since or last."
          schema: {anyOf: [{$ref: "#/components/schemas/Seq"}, {$ref: "#/components/schemas/EventId"}, {type: string, const: now}]}
        - {name: since, in: query, description: "Start at this time. It can be in RFC 3339 format, a date, Unix milliseconds, or an age such as 15m.", schema: {type: string}}
        - {name: last, in: query, description: "Start this many records before the end. It counts records, so gaps in the seqs do not matter.", schema: {$ref: "#/components/schemas/Count"}}
        - {name: count, in: query, schema: {$ref: "#/components/schemas/Count"}}
        - {name: bytes, in: query, description: "The most bytes to return, up to 16 MiB. Without it, the formats lines and raw return every record up to the partition's end or up to count.", schema: {$ref: "#/components/schemas/Count"}}
        - {name: format, in: query, schema: {type: string, enum: [json, binary, exact, raw, lines], default: json}}
        - {name: live, in: query, schema: {type: string, enum: [long-poll, sse]}}
        - {name: cursor, in: query, description: The Pico-Cursor of the previous response., schema: {type: string}}
        - {name: If-None-Match, in: header, schema: {type: string}}
        - {name: Last-Event-ID, in: header, description: "Where server-sent events resume: an event's id, or a seq.", schema: {anyOf: [{$ref: "#/components/schemas/Seq"}, {$ref: "#/components/schemas/EventId"}]}}
      responses:
        "200":
          description: The records. A response of server-sent events has Pico-Stream-Id, but none of the other headers below.
          headers:
            Pico-Next-Seq: {schema: {$ref: "#/components/schemas/Seq"}}
            Pico-Start-Seq: {description: Where the partition starts., schema: {$ref: "#/components/schemas/Seq"}}
            Pico-Stream-Id: {description: The topic's id. It changes if the topic is deleted and recreated., schema: {type: string}}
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
          description: A live read ended without any new record.
          headers:
            Pico-Next-Seq: {required: true, schema: {$ref: "#/components/schemas/Seq"}}
            Pico-Closed: {$ref: "#/components/headers/Flag"}
        "304": {description: The page's ETag matches If-None-Match.}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "410": {$ref: "#/components/responses/Gone"}
        "500": {$ref: "#/components/responses/Damaged"}
        "503": {$ref: "#/components/responses/Unavailable"}
    head:
      operationId: inspectStream
      summary: Describe a topic and one of its partitions
      description: If the request has any other parameter of a read, the response has the status and headers that the read would have. It never waits for records.
      parameters:
        - $ref: "#/components/parameters/Partition"
      responses:
        "200": {$ref: "#/components/responses/Described"}
        "400": {description: The request is malformed.}
        "401": {description: The request needs a valid token.}
        "403": {description: The request is not allowed.}
        "404": {description: The topic does not exist.}
        "503": {description: The topic is temporarily unavailable. Retry.}
    delete:
      operationId: deleteStream
      summary: Delete a topic
      responses:
        "204": {description: The topic is deleted and its name can be reused.}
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
      summary: Show a topic's settings
      responses:
        "200": {$ref: "#/components/responses/Settings"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthenticated"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "503": {$ref: "#/components/responses/Unavailable"}
    patch:
      operationId: changeSettings
      summary: Change some of a topic's settings
      description: Only the settings in the body change. Null unsets a retention limit. The number of partitions can only increase, and kafkaTopic cannot change.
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
    token: {type: http, scheme: bearer, description: Required if the node runs with --auth required.}

  parameters:
    Name:
      name: name
      in: path
      required: true
      description: The topic's name. It is up to 1024 bytes of UTF-8, with no control characters. A slash and a dot are the same separator.
      schema: {type: string, minLength: 1, maxLength: 1024}
      example: orders.eu
    Partition:
      name: partition
      in: query
      description: >-
        The partition, counting from 0. If the topic has several partitions, it is required to read, close or trim,
        and to append with Pico-Match-Seq. For any other append, Pico chooses the partition if this is absent.
      schema: {type: integer, minimum: 0, maximum: 9999}

  headers:
    Flag: {description: Present only when it is true., schema: {type: boolean}}

  responses:
    Described:
      description: The topic's settings. Content-Type is the topic's content type.
      headers:
        Pico-Partitions: {required: true, schema: {$ref: "#/components/schemas/Partitions"}}
        Pico-Kafka-Topic: {description: The topic's name in Kafka. Absent if the name is not a valid Kafka topic name., schema: {type: string}}
        Pico-Start-Seq: {schema: {$ref: "#/components/schemas/Seq"}}
        Pico-Next-Seq: {schema: {$ref: "#/components/schemas/Seq"}}
        Pico-Closed: {$ref: "#/components/headers/Flag"}
        Pico-Retention-Ms: {schema: {$ref: "#/components/schemas/Retention"}}
        Pico-Retention-Bytes: {schema: {$ref: "#/components/schemas/Retention"}}
        Pico-TTL: {schema: {type: integer, minimum: 0}}
        Pico-Expires-At: {schema: {type: string, format: date-time}}
    Settings:
      description: The topic's settings.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Settings"}
    BadRequest:
      description: The request is malformed. The message says which part.
      content: &error
        application/json:
          schema: {$ref: "#/components/schemas/Error"}
    Unauthenticated: {description: "The token is missing, wrong, expired or revoked.", content: *error}
    Forbidden:
      description: The request is not allowed, or its producer has been fenced.
      headers:
        Pico-Producer-Epoch: {schema: {$ref: "#/components/schemas/ProducerNumber"}}
      content: *error
    NotFound: {description: The topic does not exist., content: *error}
    TooSlow: {description: The request's body stopped arriving., content: *error}
    Conflict:
      description: >-
        The request conflicts with the topic's settings, or the partition is closed, or Pico-Producer-Seq is wrong.
        It is wrong if it skips a number, or if it reuses a number and Pico cannot confirm that the records are the same.
      headers:
        Pico-Expected-Seq: {schema: {$ref: "#/components/schemas/ProducerNumber"}}
        Pico-Received-Seq: {schema: {$ref: "#/components/schemas/ProducerNumber"}}
      content: *error
    Gone: {description: "The cursor or the event id belongs to a topic that has since been deleted, or records were trimmed during the read.", content: *error}
    MatchFailed: {description: The partition's next seq is not the one in Pico-Match-Seq., content: *error}
    TooLarge: {description: The append exceeds a limit., content: *error}
    Damaged: {description: Stored data is damaged., content: *error}
    Unavailable: {description: Nothing was written. Retry after the time in Retry-After., content: *error}
    Unknown: {description: The outcome is unknown. The append may still be stored., content: *error}

  schemas:
    Seq: {type: integer, format: int64, minimum: 0, maximum: 9223372036854775807}
    EventId: {type: string, pattern: "^[0-9]{1,18}@[0-9a-f]{32}$", description: The next seq followed by @ and the topic's id.}
    Count: {type: integer, format: int64, minimum: 1, maximum: 9223372036854775807}
    Retention: {type: integer, format: int64, minimum: -1, maximum: 9223372036854775807, description: A retention limit. -1 means no limit.}
    Partitions: {type: integer, minimum: 1, maximum: 10000}
    ProducerNumber: {type: integer, format: int64, minimum: 0, maximum: 9007199254740991}
    Text: {type: [string, "null"]}
    Base64: {type: [string, "null"], contentEncoding: base64}
    NewRecord:
      type: object
      description: For bytes that are not valid UTF-8, use the fields whose names end in _b64. A null body is a tombstone.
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
      description: start_seq, next_seq and closed are null if the topic has several partitions, or if the node that serves it does not respond.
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
                 closed, sequence_gap, sequence_reused, sequence_too_old, partition_changed, recreated, gone,
                 match_failed, too_large, durability, internal, unavailable, timeout]
        message: {type: string}
        next_seq: {$ref: "#/components/schemas/Seq"}
