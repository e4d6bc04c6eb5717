# One node on SQLite and a directory: see docs/tasks/run-in-docker.md.
name: pico-lite

services:
  pico:
    extends: {file: ../node.yml, service: node}
    environment:
      # Both are in the working directory, which is the volume.
      PICO_META_URL: sqlite:./data/meta.db
      PICO_STORAGE: file://./objects
      PICO_KAFKA_ADVERTISE: 127.0.0.1:9092
      PICO_KAFKA_INTERNAL_ADVERTISE: pico:19092
    ports:
      - 127.0.0.1:4437:4437
      - 127.0.0.1:9092:9092
      - 127.0.0.1:9090:9090
    volumes:
      - data:/var/lib/pico

volumes:
  data:
