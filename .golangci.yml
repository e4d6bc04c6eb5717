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
      - path: (_test\.go$|^compat-tests/|^internal/[a-z]+test/)
        linters: [gosec]
        text: ^G(101|107|204|30[126]|404|70[2-6])
      - path: _test\.go$
        linters: [unparam]
      # Only the pure packages are kept from the clock.
      - path-except: ^(internal/(batch|config|topic|group/(classic|consumer))|engine/internal/(object|state))/
        linters: [forbidigo]
        text: a pure package
      - path: _test\.go$
        linters: [forbidigo]
        text: a pure package

  settings:
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: ^time\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|NewTicker|NewTimer)$
          msg: a pure package takes the time as an argument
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

    # Imports point one way:
    #
    #   cmd -> cli -> server -> kafka, http -> group, txn -> broker -> cluster, auth -> engine
    #
    # Each layer's rule denies the whole module, then allows what lies below it.
    # The longer match wins, and a final $ leaves a package's subfolders out.
    depguard:
      rules:
        command:
          list-mode: lax
          files: ["${config-path}/cmd/**", "!$test"]
          deny:
            - {pkg: github.com/pico/pico/, desc: main only calls the command line}
          allow:
            - github.com/pico/pico/cmd/pico/internal/cli$

        command-line:
          list-mode: lax
          files: ["${config-path}/cmd/pico/internal/cli/**", "!$test"]
          deny:
            - {pkg: github.com/pico/pico/, desc: the server does all the wiring}
          allow:
            - github.com/pico/pico/engine$
            - github.com/pico/pico/client/adminapi$
            - github.com/pico/pico/broker/auth$
            - github.com/pico/pico/cmd/pico/internal/bench$
            - github.com/pico/pico/client$
            - github.com/pico/pico/internal/duration$
            - github.com/pico/pico/internal/lines$
            - github.com/pico/pico/migrate$
            - github.com/pico/pico/internal/printable$
            - github.com/pico/pico/server$
            - github.com/pico/pico/engine/vfs$
            - github.com/pico/pico/internal/wiring$

        migration:
          list-mode: lax
          files: ["${config-path}/migrate/**", "${config-path}/migrate/internal/properties/**", "!$test"]
          deny:
            - {pkg: github.com/pico/pico/, desc: a migration knows both sides only by their protocol}
          allow:
            - github.com/pico/pico/internal/batch$
            - github.com/pico/pico/broker/config$
            - github.com/pico/pico/migrate/internal/properties$
            - github.com/pico/pico/broker/topic$

        clients:
          list-mode: lax
          files: ["${config-path}/cmd/pico/internal/bench/**", "${config-path}/client/**", "!$test"]
          deny:
            - {pkg: github.com/pico/pico/, desc: a client knows a node only by its protocols}
          allow:
            - github.com/pico/pico/client/adminapi$
            - github.com/pico/pico/client$

        server:
          list-mode: lax
          files: ["${config-path}/server/**", "!$test"]
          deny:
            - {pkg: github.com/pico/pico/internal/cli, desc: the command line is above the server}

        kafka:
          list-mode: lax
          files: ["${config-path}/kafka/**", "!$test"]
          deny:
            - {pkg: github.com/pico/pico/, desc: "a front end only translates, for the coordinators and the broker"}
          allow:
            - github.com/pico/pico/engine$
            - github.com/pico/pico/internal/batch$
            - github.com/pico/pico/broker/auth$
            - github.com/pico/pico/broker$
            - github.com/pico/pico/broker/cluster$
            - github.com/pico/pico/internal/group
            - github.com/pico/pico/broker/config$
            - github.com/pico/pico/broker/topic$
            - github.com/pico/pico/broker/txn$
            - github.com/pico/pico/kafka/
            - github.com/pico/pico/internal/spool$
            - github.com/pico/pico/metrics$
            - github.com/pico/pico/internal/wiring$

        http:
          list-mode: lax
          files: ["${config-path}/http/**", "!$test"]
          deny:
            - {pkg: github.com/pico/pico/, desc: "a front end only translates, for the coordinators and the broker"}
          allow:
            - github.com/pico/pico/engine$
            - github.com/pico/pico/http/
            - github.com/pico/pico/internal/spool$
            - github.com/pico/pico/metrics$
            - github.com/pico/pico/client/adminapi$
            - github.com/pico/pico/internal/batch$
            - github.com/pico/pico/broker/auth$
            - github.com/pico/pico/broker$
            - github.com/pico/pico/broker/cluster$
            - github.com/pico/pico/internal/group
            - github.com/pico/pico/internal/duration$
            - github.com/pico/pico/internal/lines$
            - github.com/pico/pico/broker/config$
            - github.com/pico/pico/broker/topic$
            - github.com/pico/pico/internal/wiring$

        meta:
          list-mode: lax
          files: ["${config-path}/meta/**", "!$test"]
          deny:
            - {pkg: github.com/pico/pico/, desc: "meta only implements the interfaces of those above it"}
          allow:
            - github.com/pico/pico/engine/catalog$
            - github.com/pico/pico/engine$
            - github.com/pico/pico/engine/vfs$
            - github.com/pico/pico/broker/auth$
            - github.com/pico/pico/broker$
            - github.com/pico/pico/broker/cluster$
            - github.com/pico/pico/internal/group
            - github.com/pico/pico/broker/config$
            - github.com/pico/pico/broker/topic$
            - github.com/pico/pico/broker/txn$
            - github.com/pico/pico/internal/standin$
            - github.com/pico/pico/meta/
            - github.com/pico/pico/metrics$
            - github.com/pico/pico/internal/wiring$

        coordinators:
          list-mode: lax
          files: ["${config-path}/broker/group/**", "${config-path}/broker/txn/**", "!$test"]
          deny:
            - {pkg: github.com/pico/pico/, desc: a coordinator knows only the broker and what is below it}
          allow:
            - github.com/pico/pico/engine$
            - github.com/pico/pico/internal/batch$
            - github.com/pico/pico/broker/auth$
            - github.com/pico/pico/broker$
            - github.com/pico/pico/broker/cluster$
            - github.com/pico/pico/internal/group/
            - github.com/pico/pico/broker/config$
            - github.com/pico/pico/broker/topic$
            - github.com/pico/pico/internal/wiring$

        broker:
          list-mode: lax
          files: ["${config-path}/broker/**", "!$test"]
          deny:
            - {pkg: github.com/pico/pico/, desc: the broker knows only what is below it}
          allow:
            - github.com/pico/pico/engine/catalog$
            - github.com/pico/pico/broker/auth$
            - github.com/pico/pico/broker/cluster$
            - github.com/pico/pico/engine$
            - github.com/pico/pico/internal/batch$
            - github.com/pico/pico/broker/config$
            - github.com/pico/pico/broker/topic$
            - github.com/pico/pico/internal/wiring$

        metrics:
          list-mode: lax
          files: ["${config-path}/metrics/**", "!$test"]
          deny:
            - {pkg: github.com/pico/pico/, desc: those that it measures import it}
          allow:
            - github.com/pico/pico/engine$
            - github.com/pico/pico/client/adminapi$
            - github.com/pico/pico/internal/printable$
            - github.com/pico/pico/internal/wiring$

        cluster-and-auth:
          list-mode: lax
          files: ["${config-path}/broker/cluster/**", "${config-path}/broker/auth/**", "!$test"]
          deny:
            - {pkg: github.com/pico/pico/, desc: these know only the engine}
          allow:
            - github.com/pico/pico/broker/topic$
            - github.com/pico/pico/engine/catalog$
            - github.com/pico/pico/engine$
            - github.com/pico/pico/internal/wiring$

        engine:
          list-mode: lax
          files: ["${config-path}/engine/**", "!${config-path}/engine/objstore/**", "!$test"]
          deny:
            - {pkg: github.com/pico/pico/, desc: "the engine knows nothing of topics, protocols or any one store"}
            - {pkg: net, desc: only objstore may use the network}
            - {pkg: crypto/tls, desc: only objstore may use the network}
            - {pkg: github.com/aws/, desc: only objstore may use the network}
            - {pkg: github.com/twmb/, desc: the engine speaks no protocol}
          allow:
            - github.com/pico/pico/engine/catalog$
            - github.com/pico/pico/engine/internal/
            - github.com/pico/pico/engine/vfs$
            - github.com/pico/pico/internal/batch$
            - github.com/pico/pico/internal/wiring$

        objstore:
          list-mode: lax
          files: ["${config-path}/engine/objstore/**", "!$test"]
          deny:
            - {pkg: github.com/pico/pico/, desc: objstore only implements the engine's Store}
          allow:
            - github.com/pico/pico/engine$
            - github.com/pico/pico/engine/internal/pace$
            - github.com/pico/pico/engine/vfs$

        pure:
          list-mode: lax
          files:
            - ${config-path}/engine/internal/object/**
            - ${config-path}/engine/internal/state/**
            - ${config-path}/internal/batch/**
            - ${config-path}/broker/config/**
            - ${config-path}/broker/group/classic/**
            - ${config-path}/broker/group/consumer/**
            - ${config-path}/internal/duration/**
            - ${config-path}/internal/lines/**
            - ${config-path}/internal/printable/**
            - ${config-path}/broker/topic/**
            - "!$test"
          deny:
            - {pkg: github.com/pico/pico/, desc: a pure package imports only pure packages}
            - {pkg: context, desc: a pure package never waits}
            - {pkg: net, desc: a pure package does no I/O}
            - {pkg: os, desc: a pure package does no I/O}
            - {pkg: syscall, desc: a pure package does no I/O}
          allow:
            - github.com/pico/pico/engine/internal/object$
            - github.com/pico/pico/engine/internal/state$
            - github.com/pico/pico/internal/batch$
            - github.com/pico/pico/broker/config$
            - github.com/pico/pico/internal/group/classic$
            - github.com/pico/pico/broker/topic$

        sql:
          list-mode: lax
          files: [$all, "!${config-path}/meta/**", "!${config-path}/compat-tests/**", "!${config-path}/internal/pgtest/**", "!${config-path}/internal/standin/**", "!$test"]
          deny:
            - {pkg: database/sql, desc: all the SQL is in meta}
            - {pkg: github.com/jackc/, desc: all the SQL is in meta}
            - {pkg: github.com/pressly/goose, desc: all the SQL is in meta}
            - {pkg: modernc.org/sqlite, desc: all the SQL is in meta}

        kafka-client:
          list-mode: lax
          files: [$all, "!${config-path}/compat-tests/**", "!${config-path}/cmd/pico/internal/bench/**", "!${config-path}/migrate/**", "!${config-path}/migrate/internal/properties/**", "!$test"]
          deny:
            - {pkg: github.com/twmb/franz-go/pkg/kadm, desc: the Kafka client is only for tests and for pico bench and migrate}
            - {pkg: github.com/twmb/franz-go/pkg/kgo, desc: the Kafka client is only for tests and for pico bench and migrate}

        for-tests:
          list-mode: lax
          files: [$all, "!${config-path}/compat-tests/**", "!${config-path}/internal/*test/**", "!$test"]
          deny:
            - {pkg: github.com/pico/pico/internal/brokertest, desc: a helper for tests}
            - {pkg: github.com/pico/pico/internal/bubbletest, desc: a helper for tests}
            - {pkg: github.com/pico/pico/internal/historytest, desc: a helper for tests}
            - {pkg: github.com/pico/pico/internal/pgtest, desc: a helper for tests}
            - {pkg: github.com/pico/pico/internal/propertytest, desc: a helper for tests}
            - {pkg: github.com/pico/pico/internal/storetest, desc: a helper for tests}
            - {pkg: github.com/pico/pico/internal/vfstest, desc: a helper for tests}

        compat-tests:
          list-mode: lax
          files: ["${config-path}/compat-tests/**"]
          deny:
            - {pkg: github.com/pico/pico/, desc: these tests know only the built binary}
          allow:
            - github.com/pico/pico/compat-tests/
            - github.com/pico/pico/server/historytest$
