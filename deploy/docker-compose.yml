# Three config nodes, three datanodes and two frontends. Run ./make-secrets first.
name: kalends

x-environment: &environment
  KALENDS_CLUSTER_SECRET_FILE: /run/secrets/cluster_secret
  KALENDS_CONFIG: confignode-1:8087,confignode-2:8087,confignode-3:8087

x-node: &node
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  restart: unless-stopped
  stop_grace_period: 60s # A datanode hands over its regions before it exits.
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  secrets: [cluster_secret]
  healthcheck:
    test: [CMD, kalends, health]
    interval: 15s
    timeout: 10s
    retries: 3
    start_period: 60s

x-confignode-environment: &confignode-environment
  <<: *environment
  KALENDS_ADMIN_PASSWORD_FILE: /run/secrets/admin_password
  KALENDS_PEERS: confignode-1=confignode-1:8087,confignode-2=confignode-2:8087,confignode-3=confignode-3:8087

x-confignode: &confignode
  <<: *node
  command: [confignode]
  secrets: [cluster_secret, admin_password]

x-datanode: &datanode
  <<: *node
  command: [datanode]
  depends_on:
    confignode-1: {condition: service_healthy}
    confignode-2: {condition: service_healthy}
    confignode-3: {condition: service_healthy}

x-frontend: &frontend
  <<: *node
  command: [frontend]
  depends_on:
    datanode-1: {condition: service_healthy}
    datanode-2: {condition: service_healthy}
    datanode-3: {condition: service_healthy}

services:
  confignode-1:
    <<: *confignode
    environment:
      <<: *confignode-environment
      KALENDS_NAME: confignode-1
      KALENDS_ADVERTISE: confignode-1:8087
    volumes: ["confignode-1:/var/lib/kalends"]

  confignode-2:
    <<: *confignode
    environment:
      <<: *confignode-environment
      KALENDS_NAME: confignode-2
      KALENDS_ADVERTISE: confignode-2:8087
    volumes: ["confignode-2:/var/lib/kalends"]

  confignode-3:
    <<: *confignode
    environment:
      <<: *confignode-environment
      KALENDS_NAME: confignode-3
      KALENDS_ADVERTISE: confignode-3:8087
    volumes: ["confignode-3:/var/lib/kalends"]

  datanode-1:
    <<: *datanode
    environment:
      <<: *environment
      KALENDS_NAME: datanode-1
      KALENDS_ADVERTISE: datanode-1:8087
    volumes: ["datanode-1:/var/lib/kalends"]

  datanode-2:
    <<: *datanode
    environment:
      <<: *environment
      KALENDS_NAME: datanode-2
      KALENDS_ADVERTISE: datanode-2:8087
    volumes: ["datanode-2:/var/lib/kalends"]

  datanode-3:
    <<: *datanode
    environment:
      <<: *environment
      KALENDS_NAME: datanode-3
      KALENDS_ADVERTISE: datanode-3:8087
    volumes: ["datanode-3:/var/lib/kalends"]

  # Each port has the same number inside and out, since `kalends sql` asks HTTP for the gRPC port.
  frontend-1:
    <<: *frontend
    environment:
      <<: *environment
      KALENDS_NAME: frontend-1
      KALENDS_ADVERTISE: frontend-1:8087
    ports: ["127.0.0.1:8086:8086", "127.0.0.1:8087:8087", "127.0.0.1:5433:5433"]

  frontend-2:
    <<: *frontend
    environment:
      <<: *environment
      KALENDS_NAME: frontend-2
      KALENDS_ADVERTISE: frontend-2:8097
      KALENDS_HTTP: 0.0.0.0:8096
      KALENDS_GRPC: 0.0.0.0:8097
      KALENDS_PG: 0.0.0.0:5434
    ports: ["127.0.0.1:8096:8096", "127.0.0.1:8097:8097", "127.0.0.1:5434:5434"]

volumes:
  confignode-1:
  confignode-2:
  confignode-3:
  datanode-1:
  datanode-2:
  datanode-3:

secrets:
  cluster_secret:
    file: secrets/cluster_secret
  admin_password:
    file: secrets/admin_password
