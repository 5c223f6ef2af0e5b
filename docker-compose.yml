# AOE_TOKEN=... POSTGRES_PASSWORD=... docker compose up --scale worker=4
name: aoe

x-aoe: &aoe
  build: .
  init: true
  restart: unless-stopped
  volumes: [/data] # Only temporary files: PostgreSQL holds the jobs, the uploads and the bank.
  depends_on:
    postgres: {condition: service_healthy}

x-database: &database
  AOE_DATABASE: postgresql://aoe@postgres:5432/aoe
  PGPASSWORD: ${POSTGRES_PASSWORD:?set it, for instance to the output of openssl rand -hex 24}

services:
  service:
    <<: *aoe
    command: [aoe, serve, --host, 0.0.0.0, --jobs, "0"]
    environment:
      <<: *database
      AOE_TOKEN: ${AOE_TOKEN:?set it, for instance to the output of openssl rand -hex 24}
    ports: ["${AOE_PUBLISH:-127.0.0.1:8000}:8000"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]
      interval: 10s
      start_period: 30s

  worker:
    <<: *aoe
    command: [aoe, worker, --jobs, "${AOE_JOBS:-2}"]
    environment: *database
    deploy: {replicas: 2}
    healthcheck:
      test: [CMD-SHELL, 'find "$$AOE_DATA/heartbeat" -mmin -1 | grep -q .']
      interval: 10s
      start_period: 30s

  postgres:
    image: postgres:17
    command: [postgres, -c, max_connections=300]
    restart: unless-stopped
    environment:
      POSTGRES_USER: aoe
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, aoe]
      interval: 5s

volumes:
  database:
