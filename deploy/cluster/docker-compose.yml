# Two nodes on Postgres and RustFS: see docs/tasks/run-in-docker.md.
name: pico-cluster

x-data: &data
  PICO_META_URL: postgres://pico:pico-local@postgres:5432/pico?sslmode=disable
  PICO_STORAGE: s3://pico?region=us-east-1&endpoint=http://rustfs:9000&pathStyle=true
  AWS_ACCESS_KEY_ID: pico-local
  AWS_SECRET_ACCESS_KEY: pico-local-secret

x-node: &node
  extends: {file: ../node.yml, service: node}
  depends_on:
    postgres: {condition: service_healthy}
    bucket: {condition: service_completed_successfully}

services:
  pico-1:
    <<: *node
    environment:
      <<: *data
      PICO_NODE_ID: "1"
      PICO_HTTP_ADDRESS: http://pico-1:4437
      PICO_KAFKA_ADVERTISE: 127.0.0.1:9092
      PICO_KAFKA_INTERNAL_ADVERTISE: pico-1:19092
    ports:
      - 127.0.0.1:4437:4437
      - 127.0.0.1:9092:9092
      - 127.0.0.1:9090:9090

  pico-2:
    <<: *node
    environment:
      <<: *data
      PICO_NODE_ID: "2"
      PICO_HTTP_ADDRESS: http://pico-2:4437
      PICO_KAFKA_ADVERTISE: 127.0.0.1:9093
      PICO_KAFKA_INTERNAL_ADVERTISE: pico-2:19092
    ports:
      - 127.0.0.1:4438:4437
      - 127.0.0.1:9093:9092
      - 127.0.0.1:9091:9090

  postgres:
    extends: {file: ../../docker-compose.yml, service: postgres}
  rustfs:
    extends: {file: ../../docker-compose.yml, service: rustfs}
  bucket:
    extends: {file: ../../docker-compose.yml, service: bucket}

volumes:
  postgres:
  rustfs:
