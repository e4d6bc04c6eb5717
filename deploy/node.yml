# What a node has in every set-up. The compose files extend it.
services:
  node:
    build: ..
    command: [serve]
    environment:
      # Pico asks for no credentials, so the set-ups publish on loopback only.
      PICO_INSECURE_ALLOW_REMOTE: "true"
      PICO_LISTEN: 0.0.0.0:4437
      PICO_ADMIN_LISTEN: 0.0.0.0:9090
      # Kafka tells clients where to connect, and the host and the containers
      # know a node by different names: each has a listener.
      PICO_KAFKA_LISTEN: 0.0.0.0:9092
      PICO_KAFKA_INTERNAL_LISTEN: 0.0.0.0:19092
      PICO_SHUTDOWN_TIMEOUT_SEC: "20"
      AWS_EC2_METADATA_DISABLED: "true"
    stop_grace_period: 30s # longer than the shutdown timeout
    healthcheck:
      test: [CMD, pico, admin, ready]
      interval: 5s
      timeout: 3s
      start_period: 1m
    restart: unless-stopped
    cap_drop: [ALL]
