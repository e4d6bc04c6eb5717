# Both modules use this file: compat-tests finds it by looking upwards.
version: "2"

run:
  relative-path-mode: cfg

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/pico/pico]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - forbidigo
    - gochecknoinits
    - gocritic
    - godox
    - gosec
    - misspell
    - nolintlint
    - revive
    - rowserrcheck
    - sqlclosecheck
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign

  exclusions:
    presets: [std-error-handling]
    rules:
      # Tests and their helpers start programs, share files with them and use seeded random numbers.
      - path: (_test\.go$|^compat-tests/|/[a-z]+test/)
        linters: [gosec]
        text: ^G(101|107|204|30[126]|404|70[2-6])
      - path: _test\.go$
        linters: [unparam]
      # Only the pure packages are kept from the clock.
      - path-except: ^(internal/batch|broker/(config|topic|group/(classic|consumer))|engine/internal/(object|state))/
        linters: [forbidigo]
        text: a pure package
      - path-except: ^kafka/
        linters: [forbidigo]
        text: a Kafka handler
      - path: _test\.go$
        linters: [forbidigo]
        text: (a pure package|a Kafka handler)

  settings:
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: ^time\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|NewTicker|NewTimer)$
          msg: a pure package takes the time as an argument
        - pattern: ^auth\.Trusted$
          msg: a Kafka handler acts with its client's rights
        - pattern: ^synctest\.Test$
          msg: it can crash the race detector, so use bubbletest.Run

    gosec:
      excludes:
        - G104 # errcheck does this
        - G115 # wire and file formats convert between integer widths on every line
        - G304 # the operator chooses where the data is

    nolintlint:
      require-explanation: true
      require-specific: true

    revive:
      rules:
        - name: blank-imports
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,*testing.B,testing.TB"}]
        - name: context-keys-type
        - name: dot-imports
        - name: error-naming
        - name: error-return
        - name: error-strings
        - name: errorf
        - name: exported
          arguments: [disableStutteringCheck]
        - name: increment-decrement
        - name: indent-error-flow
        - name: package-comments
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: time-naming
        - name: unreachable-code
        - name: var-declaration
        - name: var-naming
          arguments: [[], [], [{skipPackageNameChecks: true}]]

    # Imports point down the table of folders in CONTRIBUTING.md.
    #
    # Each rule denies the whole module, and then allows what lies below the rule's own files. A file
    # must pass every rule that covers it. The longer match wins, and a final $ leaves a package's subfolders out.
    depguard:
      rules:
        commands:
          list-mode: lax
          files: ["${config-path}/cmd/**", "!$test"]
          deny:
            - {pkg: github.com/pico/pico/, desc: "the server does all the wiring"}
          allow:
            - github.com/pico/pico/cmd/
            - github.com/pico/pico/server$
            - github.com/pico/pico/migrate$
            - github.com/pico/pico/broker/auth$
            - github.com/pico/pico/engine/
            - github.com/pico/pico/client
            - github.com/pico/pico/internal/

        bench:
          list-mode: lax
          files: ["${config-path}/cmd/pico/internal/bench/**", "!$test"]
          deny:
            - {pkg: github.com/pico/pico/, desc: "a benchmark knows a node only by its protocols"}
          allow:
            - github.com/pico/pico/client
            - github.com/pico/pico/internal/

        server:
          list-mode: lax
          files: ["${config-path}/server/**", "!$test"]
          deny:
            - {pkg: github.com/pico/pico/, desc: "the server cannot use the commands"}
          allow:
            - github.com/pico/pico/kafka$
            - github.com/pico/pico/http$
            - github.com/pico/pico/migrate$
            - github.com/pico/pico/meta/
            - github.com/pico/pico/broker
            - github.com/pico/pico/metrics$
            - github.com/pico/pico/engine/
            - github.com/pico/pico/internal/

        kafka:
          list-mode: lax
          files: ["${config-path}/kafka/**", "!$test"]
          deny:
            - {pkg: github.com/pico/pico/, desc: "a protocol only translates for the broker and the coordinators"}
          allow:
            - github.com/pico/pico/kafka/internal/
            - github.com/pico/pico/broker
            - github.com/pico/pico/metrics$
            - github.com/pico/pico/engine/core$
            - github.com/pico/pico/engine/catalog$
            - github.com/pico/pico/internal/

        kafka-handlers:
          list-mode: lax
          files: ["${config-path}/kafka/internal/**", "!${config-path}/kafka/internal/wire/**", "!$test"]
          deny:
            - {pkg: github.com/pico/pico/, desc: "handlers share only codes, lookup and wire"}
          allow:
            - github.com/pico/pico/kafka/internal/codes$
            - github.com/pico/pico/kafka/internal/lookup$
            - github.com/pico/pico/kafka/internal/wire$
            - github.com/pico/pico/broker
            - github.com/pico/pico/engine/core$
            - github.com/pico/pico/engine/catalog$
            - github.com/pico/pico/internal/

        kafka-wire:
          list-mode: lax
          files: ["${config-path}/kafka/internal/wire/**", "!$test"]
          deny:
            - {pkg: github.com/pico/pico/, desc: "the wire knows no API"}
          allow:
            - github.com/pico/pico/broker/auth$
            - github.com/pico/pico/internal/

        http:
          list-mode: lax
          files: ["${config-path}/http/**", "!$test"]
          deny:
            - {pkg: github.com/pico/pico/, desc: "a protocol only translates for the broker and the coordinators"}
          allow:
            - github.com/pico/pico/http/internal/
            - github.com/pico/pico/broker
            - github.com/pico/pico/metrics$
            - github.com/pico/pico/engine/core$
            - github.com/pico/pico/engine/catalog$
            - github.com/pico/pico/client/adminapi$
            - github.com/pico/pico/internal/

        migrate:
          list-mode: lax
          files: ["${config-path}/migrate/**", "!$test"]
          deny:
            - {pkg: github.com/pico/pico/, desc: "a migration knows both clusters only by the Kafka protocol"}
          allow:
            - github.com/pico/pico/migrate/internal/
            - github.com/pico/pico/broker/config$
            - github.com/pico/pico/broker/topic$
            - github.com/pico/pico/internal/

        meta:
          list-mode: lax
          files: ["${config-path}/meta/**", "!$test"]
          deny:
            - {pkg: github.com/pico/pico/, desc: "meta only implements the interfaces that the packages below it declare"}
          allow:
            - github.com/pico/pico/meta/
            - github.com/pico/pico/broker
            - github.com/pico/pico/metrics$
            - github.com/pico/pico/engine/
            - github.com/pico/pico/internal/

        coordinators:
          list-mode: lax
          files: ["${config-path}/broker/produce/**", "${config-path}/broker/group/**", "${config-path}/broker/txn/**", "!$test"]
          deny:
            - {pkg: github.com/pico/pico/, desc: "these know only the broker and what is below it"}
          allow:
            - github.com/pico/pico/broker
            - github.com/pico/pico/engine/core$
            - github.com/pico/pico/engine/catalog$
            - github.com/pico/pico/internal/

        broker:
          list-mode: lax
          files: ["${config-path}/broker/*.go", "!$test"]
          deny:
            - {pkg: github.com/pico/pico/, desc: "the broker knows no coordinator and no protocol"}
          allow:
            - github.com/pico/pico/broker/auth$
            - github.com/pico/pico/broker/cluster$
            - github.com/pico/pico/broker/config$
            - github.com/pico/pico/broker/topic$
            - github.com/pico/pico/engine/core$
            - github.com/pico/pico/engine/catalog$
            - github.com/pico/pico/internal/

        cluster-and-auth:
          list-mode: lax
          files: ["${config-path}/broker/cluster/**", "${config-path}/broker/auth/**", "!$test"]
          deny:
            - {pkg: github.com/pico/pico/, desc: "these know only topic names and the engine"}
          allow:
            - github.com/pico/pico/broker/topic$
            - github.com/pico/pico/engine/core$
            - github.com/pico/pico/engine/catalog$
            - github.com/pico/pico/internal/

        metrics:
          list-mode: lax
          files: ["${config-path}/metrics/**", "!$test"]
          deny:
            - {pkg: github.com/pico/pico/, desc: "the packages that are measured import metrics"}
          allow:
            - github.com/pico/pico/engine/
            - github.com/pico/pico/client/adminapi$
            - github.com/pico/pico/internal/

        engine:
          list-mode: lax
          files: ["${config-path}/engine/**", "!${config-path}/engine/objstore/**", "!$test"]
          deny:
            - {pkg: github.com/pico/pico/, desc: "the engine knows nothing of topics or protocols"}
            - {pkg: github.com/pico/pico/engine/objstore, desc: "the engine knows no one store"}
            - {pkg: net, desc: "only objstore may use the network"}
            - {pkg: crypto/tls, desc: "only objstore may use the network"}
            - {pkg: github.com/aws/, desc: "only objstore may use the network"}
            - {pkg: github.com/twmb/, desc: "the engine speaks no protocol"}
          allow:
            - github.com/pico/pico/engine/
            - github.com/pico/pico/internal/

        engine-parts:
          list-mode: lax
          files: ["${config-path}/engine/internal/**", "${config-path}/engine/repair/**", "${config-path}/engine/objstore/**", "!$test"]
          deny:
            - {pkg: github.com/pico/pico/, desc: "these take a store and a catalog, and cannot reach the write path"}
          allow:
            - github.com/pico/pico/engine/internal/
            - github.com/pico/pico/engine/catalog$
            - github.com/pico/pico/engine/storage$
            - github.com/pico/pico/engine/vfs$
            - github.com/pico/pico/internal/

        engine-interfaces:
          list-mode: lax
          files: ["${config-path}/engine/catalog/**", "${config-path}/engine/storage/**", "${config-path}/engine/vfs/**", "!$test"]
          deny:
            - {pkg: github.com/pico/pico/, desc: "these only declare what the engine asks for"}
          allow:
            - github.com/pico/pico/engine/vfs$

        client:
          list-mode: lax
          files: ["${config-path}/client/**", "!$test"]
          deny:
            - {pkg: github.com/pico/pico/, desc: "a client knows a node only by its HTTP API"}
          allow:
            - github.com/pico/pico/client/
            - github.com/pico/pico/internal/

        leaves:
          list-mode: lax
          files: ["${config-path}/internal/**", "!$test"]
          deny:
            - {pkg: github.com/pico/pico/, desc: "a leaf imports only other leaves"}
          allow:
            - github.com/pico/pico/internal/

        pure:
          list-mode: lax
          files:
            - "${config-path}/engine/internal/object/**"
            - "${config-path}/engine/internal/state/**"
            - "${config-path}/broker/config/**"
            - "${config-path}/broker/topic/**"
            - "${config-path}/broker/group/classic/**"
            - "${config-path}/broker/group/consumer/**"
            - "${config-path}/internal/batch/**"
            - "${config-path}/internal/duration/**"
            - "${config-path}/internal/lines/**"
            - "${config-path}/internal/printable/**"
            - "!$test"
          deny:
            - {pkg: github.com/pico/pico/, desc: "a pure package imports only pure packages"}
            - {pkg: context, desc: "a pure package never waits"}
            - {pkg: net, desc: "a pure package does no I/O"}
            - {pkg: os, desc: "a pure package does no I/O"}
            - {pkg: syscall, desc: "a pure package does no I/O"}
          allow:
            - github.com/pico/pico/engine/catalog$
            - github.com/pico/pico/engine/internal/object$
            - github.com/pico/pico/broker/config$
            - github.com/pico/pico/broker/topic$
            - github.com/pico/pico/broker/group/classic$
            - github.com/pico/pico/internal/batch$

        sql:
          list-mode: lax
          files: [$all, "!${config-path}/meta/**", "!${config-path}/compat-tests/**", "!${config-path}/internal/pgtest/**", "!$test"]
          deny:
            - {pkg: database/sql, desc: "all the SQL is in meta"}
            - {pkg: github.com/jackc/, desc: "all the SQL is in meta"}
            - {pkg: github.com/pressly/goose, desc: "all the SQL is in meta"}
            - {pkg: modernc.org/sqlite, desc: "all the SQL is in meta"}

        kafka-client:
          list-mode: lax
          files: [$all, "!${config-path}/compat-tests/**", "!${config-path}/cmd/pico/internal/bench/**", "!${config-path}/migrate/**", "!$test"]
          deny:
            - {pkg: github.com/twmb/franz-go/pkg/kadm, desc: "the Kafka client is only for tests, pico bench and pico migrate"}
            - {pkg: github.com/twmb/franz-go/pkg/kgo, desc: "the Kafka client is only for tests, pico bench and pico migrate"}

        test-helpers:
          list-mode: lax
          files: [$all, "!${config-path}/compat-tests/**", "!${config-path}/**/*test/**", "!$test"]
          deny:
            - {pkg: github.com/pico/pico/server/historytest, desc: "a helper for tests"}
            - {pkg: github.com/pico/pico/broker/brokertest, desc: "a helper for tests"}
            - {pkg: github.com/pico/pico/engine/storetest, desc: "a helper for tests"}
            - {pkg: github.com/pico/pico/engine/vfstest, desc: "a helper for tests"}
            - {pkg: github.com/pico/pico/internal/awstest, desc: "a helper for tests"}
            - {pkg: github.com/pico/pico/internal/bubbletest, desc: "a helper for tests"}
            - {pkg: github.com/pico/pico/internal/checktest, desc: "a helper for tests"}
            - {pkg: github.com/pico/pico/internal/logtest, desc: "a helper for tests"}
            - {pkg: github.com/pico/pico/internal/pgtest, desc: "a helper for tests"}
            - {pkg: github.com/pico/pico/internal/propertytest, desc: "a helper for tests"}

        compat-tests:
          list-mode: lax
          files: ["${config-path}/compat-tests/**"]
          deny:
            - {pkg: github.com/pico/pico/, desc: "these tests know only the built binary"}
          allow:
            - github.com/pico/pico/compat-tests/
            - github.com/pico/pico/server/historytest$
            - github.com/pico/pico/internal/checktest$
            - github.com/pico/pico/internal/logtest$
