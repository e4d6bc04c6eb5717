# One node on your own Postgres and bucket: see docs/tasks/run-in-docker.md.
name: pico-byo

services:
  pico:
    extends: {file: ../node.yml, service: node}
    environment:
      PICO_META_URL: ${PICO_META_URL:?set it in .env to the URL of your Postgres, as in .env.example}
      PICO_STORAGE: ${PICO_STORAGE:?set it in .env to the URL of your bucket, as in .env.example}
      AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?set it in .env to a key for your bucket, as in .env.example}
      AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?set it in .env to the secret of that key, as in .env.example}
      PICO_WAL: ${PICO_WAL:-}
      # The authorities in ./certs are trusted, beside the public ones.
      SSL_CERT_DIR: /etc/pico/certs
      PICO_HTTP_ADDRESS: http://pico:4437
      PICO_KAFKA_ADVERTISE: 127.0.0.1:9092
      PICO_KAFKA_INTERNAL_ADVERTISE: pico:19092
    ports:
      - 127.0.0.1:4437:4437
      - 127.0.0.1:9092:9092
      - 127.0.0.1:9090:9090
    volumes:
      - ./certs:/etc/pico/certs:ro
