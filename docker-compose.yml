# One node on Postgres and RustFS: see docs/tasks/run-in-docker.md.
# The passwords are public, so neither service publishes a port.
name: pico

services:
  pico:
    extends: {file: deploy/node.yml, service: node}
    environment:
      PICO_META_URL: postgres://pico:pico-local@postgres:5432/pico?sslmode=disable
      PICO_STORAGE: s3://pico?region=us-east-1&endpoint=http://rustfs:9000&pathStyle=true
      AWS_ACCESS_KEY_ID: pico-local
      AWS_SECRET_ACCESS_KEY: pico-local-secret
      PICO_HTTP_ADDRESS: http://pico:4437
      PICO_KAFKA_ADVERTISE: 127.0.0.1:9092
      PICO_KAFKA_INTERNAL_ADVERTISE: pico:19092
    ports:
      - 127.0.0.1:4437:4437
      - 127.0.0.1:9092:9092
      - 127.0.0.1:9090:9090
    depends_on:
      postgres: {condition: service_healthy}
      bucket: {condition: service_completed_successfully}

  postgres:
    image: postgres:17.11-alpine
    environment:
      POSTGRES_USER: pico
      POSTGRES_PASSWORD: pico-local
      POSTGRES_DB: pico
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the server that sets up a new database has only a socket.
      test: [CMD, pg_isready, --dbname, "postgres://pico@127.0.0.1:5432/pico"]
      interval: 2s
      timeout: 5s
      start_period: 1m
    restart: unless-stopped

  rustfs:
    image: &rustfs-image rustfs/rustfs:1.0.1
    environment:
      <<: &rustfs-keys
        RUSTFS_ACCESS_KEY: pico-local
        RUSTFS_SECRET_KEY: pico-local-secret
      RUSTFS_ADDRESS: 0.0.0.0:9000
      RUSTFS_VOLUMES: /data
      # By default a new bucket is not synced, and a power cut loses objects that were acknowledged.
      RUSTFS_DURABILITY_MODE: strict
      RUSTFS_NEW_BUCKET_DURABILITY_MODE: strict
      RUSTFS_CONSOLE_ENABLE: "false"
      RUSTFS_CHECK_UPDATE: "false"
    volumes:
      - rustfs:/data
    healthcheck:
      test: [CMD, curl, --fail, --silent, --show-error, "http://127.0.0.1:9000/health/ready"]
      interval: 2s
      timeout: 5s
      start_period: 1m
    restart: unless-stopped

  # Pico does not create its bucket. This does, unless it is there, and exits.
  bucket:
    image: *rustfs-image # for its curl
    environment: *rustfs-keys
    entrypoint:
      - sh
      - -c
      - |
        call() {
          curl --fail --silent --retry 5 --aws-sigv4 aws:amz:us-east-1:s3 --user "$$RUSTFS_ACCESS_KEY:$$RUSTFS_SECRET_KEY" "$$@"
        }
        if call --head --output /dev/null http://rustfs:9000/pico; then
          # A bucket keeps the mode that it was created with, until that is cleared.
          call --show-error --request DELETE http://rustfs:9000/rustfs/admin/v3/bucket-durability/pico ||
            echo 'The bucket keeps its own durability mode, which may not be strict: see docs/tasks/run-in-docker.md' >&2
        else
          call --show-error --request PUT --header 'Content-Length: 0' http://rustfs:9000/pico
        fi
    depends_on:
      rustfs: {condition: service_healthy}

volumes:
  postgres:
  rustfs:
