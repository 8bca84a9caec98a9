# docker compose up --build --detach
# docker compose exec -T coordinator fanwave invite client --state /state | fanwave login
# Traces are at http://127.0.0.1:16686.
name: fanwave

x-fanwave: &fanwave
  image: fanwave
  build: {context: ../.., dockerfile: deploy/container/Dockerfile}
  environment:
    OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4318

services:
  coordinator:
    <<: *fanwave
    # A ticket's address must be good both here and on the host, so the workers share this network.
    command: [coordinator, --state, /state, --listen, "0.0.0.0:7420", --advertise, "127.0.0.1:7420"]
    ports: ["127.0.0.1:7420:7420"]
    volumes: ["state:/state"]
    restart: unless-stopped

  invite:
    <<: *fanwave
    entrypoint: [sh, -ec, "cd /tickets/worker; test -s ticket || (umask 077; fanwave invite worker --state /state > ticket)"]
    volumes: ["state:/state", "ticket:/tickets/worker"]
    depends_on: [coordinator]

  small: &worker
    <<: *fanwave
    command: [worker, --ticket-file, /tickets/worker/ticket, --name, small, --cpu, "2"]
    network_mode: service:coordinator
    volumes: ["ticket:/tickets/worker:ro"]
    depends_on:
      invite: {condition: service_completed_successfully}
    restart: unless-stopped

  large:
    <<: *worker
    command: [worker, --ticket-file, /tickets/worker/ticket, --name, large, --cpu, "4"]

  collector:
    image: otel/opentelemetry-collector:latest
    volumes: ["./collector.yaml:/etc/otelcol/config.yaml:ro"]

  jaeger:
    image: jaegertracing/jaeger:latest
    ports: ["127.0.0.1:16686:16686"]

volumes:
  state:
  ticket:
