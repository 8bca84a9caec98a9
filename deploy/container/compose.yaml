# docker compose up --build --detach
# docker compose exec -T coordinator fanwave invite client --state /state | fanwave login
# Traces are at http://127.0.0.1:16686.
name: fanwave

x-fanwave: &fanwave
  image: fanwave:0.1.0
  # The coordinator's service builds it, and no registry has it.
  pull_policy: never
  environment:
    OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4318

services:
  coordinator:
    <<: *fanwave
    build: {context: ../.., dockerfile: deploy/container/Dockerfile}
    # Tickets name the port on the host, apart from the workers'.
    command: [coordinator, --state, /state, --listen, "0.0.0.0:7420", --advertise, "127.0.0.1:7420"]
    ports: ["127.0.0.1:7420:7420"]
    volumes: ["state:/state"]
    restart: unless-stopped

  invite:
    <<: *fanwave
    entrypoint:
      - sh
      - -ec
      - |
        cd /tickets/worker
        umask 077
        test -s by-name || fanwave invite worker --state /state --advertise coordinator:7420 > by-name
    volumes: ["state:/state", "ticket:/tickets/worker"]
    depends_on: [coordinator]

  small: &worker
    <<: *fanwave
    command: [worker, --ticket-file, /tickets/worker/by-name, --name, small, --cpu, "2"]
    volumes: ["ticket:/tickets/worker:ro"]
    depends_on:
      invite: {condition: service_completed_successfully}
    restart: unless-stopped

  large:
    <<: *worker
    command: [worker, --ticket-file, /tickets/worker/by-name, --name, large, --cpu, "4"]

  collector:
    image: docker.io/otel/opentelemetry-collector:0.129.1
    volumes: ["./collector.yaml:/etc/otelcol/config.yaml:ro"]

  jaeger:
    image: docker.io/jaegertracing/jaeger:2.13.0
    ports: ["127.0.0.1:16686:16686"]

volumes:
  state:
  ticket:
