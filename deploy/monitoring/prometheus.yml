# Scrapes a Kalends cluster. List the --http address of every node, of all three roles.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: kalends  # The alerts and the dashboard look for this name.
    static_configs:
      - targets: ["127.0.0.1:8086"]
    # With users, and with TLS:
    # authorization: {credentials_file: kalends.token}
    # scheme: https
    # tls_config: {ca_file: ca.pem}
