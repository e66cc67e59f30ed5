"""A frontend's gRPC services: for clients, for backups, and for the cluster's other nodes."""
