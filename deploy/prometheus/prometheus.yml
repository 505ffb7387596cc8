global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

# Alerts reach nobody until this names your Alertmanager.
alerting:
  alertmanagers: []

scrape_configs:
  - job_name: onceward
    dns_sd_configs: # Compose's DNS answers with every replica
      - names: [worker, gateway] # and your relays, if an application has an outbox
        type: A
        port: 9464
