# promtool test rules deploy/prometheus/alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a healthy service with passing trouble wakes nobody
    interval: 1m
    input_series:
      - {series: 'onceward_store_up{store="redis"}', values: 1x20 0 0 1x40}
      - {series: 'onceward_notifications{state="parked"}', values: 0x10 3x15 0x35}
      - {series: 'onceward_notifications{state="held"}', values: 380000x60}
      - {series: 'onceward_oldest_age_seconds{state="review"}', values: 0+60x60}
      - {series: 'onceward_oldest_age_seconds{state="scheduled"}', values: 90000x60}
      - {series: 'onceward_open_breakers{provider="mail",cause="breaker"}', values: 0x15 1x7 0x40}
      - {series: 'onceward_closed_total{state="expired"}', values: 7x20 0x40} # a restart
      - {series: 'onceward_closed_total{state="delivered"}', values: 0+100x60}
      - {series: 'onceward_webhooks_total{provider="mail",result="accepted"}', values: 0+100x60}
      - {series: 'onceward_webhooks_total{provider="mail",result="unverified"}', values: 0x15 2x45}
      - {series: 'onceward_overdue_receipts{provider="mail"}', values: 2x60}
      - {series: 'onceward_queue_workers{queue="onceward-bulk",instance="a"}', values: 0x60}
      - {series: 'onceward_queue_workers{queue="onceward-bulk",instance="b"}', values: 1x60}
      - {series: 'onceward_refused_requests_total{cause="duplicate"}', values: 0+100x60}
      - {series: 'onceward_stuck_tries_total{code="worker_error"}', values: 0x15 3x45}
      - {series: onceward_redis_lost_data, values: 0x60}
      - {series: onceward_database_current, values: 1x10 0x15 1x35} # a deploy
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[1h])
        eval_time: 1h
        exp_samples: []

  - name: each lasting fault fires once, however many processes report it
    interval: 1m
    input_series:
      - {series: 'onceward_store_up{store="redis",instance="a"}', values: 0x40}
      - {series: 'onceward_store_up{store="redis",instance="b"}', values: 1x40}
      - {series: 'onceward_notifications{state="parked",instance="a"}', values: 12x40}
      - {series: 'onceward_notifications{state="parked",instance="b"}', values: 12x40}
      - {series: 'onceward_oldest_age_seconds{state="review"}', values: 14000+60x40}
      - {series: 'onceward_open_breakers{provider="mail",cause="breaker"}', values: 1x40}
      - {series: 'onceward_open_breakers{provider="texts",cause="account_fault"}', values: 1x40}
      - {series: 'onceward_open_breakers{provider="relay",cause="unrecognised_refusal"}', values: 1x40}
      - {series: 'onceward_stuck_tries_total{code="missing_key"}', values: 0x15 1x4 2x4 3x4 4x4 5x4}
      - {series: onceward_settings_refused, values: 0x30 1x10}
      - {series: onceward_failed_fallbacks_total, values: 0x30 1x10}
      - {series: onceward_unmatched_opt_outs_total, values: 0x30 1x10}
      - {series: 'onceward_closed_total{state="expired"}', values: 0x30 1x10}
      - {series: 'onceward_webhooks_total{provider="mail",result="unverified"}', values: 0+3x40}
      - {series: 'onceward_overdue_receipts{provider="mail"}', values: 0+1x40}
      - {series: 'onceward_queue_workers{queue="onceward-bulk"}', values: 0x40}
      - {series: 'onceward_queue_workers{queue="onceward-critical"}', values: 2x40}
      - {series: onceward_stray_starts, values: 1x40}
      - {series: onceward_inbox_oldest_age_seconds, values: 0+60x40}
      - {series: 'onceward_store_up{store="database"}', values: 0x40}
      - {series: 'onceward_refused_requests_total{cause="invalid"}', values: 0x30 1x10}
      - {series: onceward_redis_lost_data, values: 0x30 1x10}
      - {series: onceward_redis_evicts, values: 1x40}
    alert_rule_test:
      - alertname: OncewardParkedBacklog
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations: {summary: "12 notifications are parked, and wait for an operator"}
    promql_expr_test:
      - expr: count without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {value: 1, labels: '{alertname="OncewardParkedBacklog"}'}
          - {value: 1, labels: '{alertname="OncewardReviewOverdue"}'}
          - {value: 1, labels: '{alertname="OncewardBreakerOpen",provider="mail"}'}
          - {value: 1, labels: '{alertname="OncewardAccountFault",provider="texts"}'}
          - {value: 1, labels: '{alertname="OncewardUnrecognisedRefusal",provider="relay"}'}
          - {value: 1, labels: '{alertname="OncewardStuck",code="missing_key"}'}
          - {value: 1, labels: '{alertname="OncewardSettingsRefused"}'}
          - {value: 1, labels: '{alertname="OncewardFallbackFailed"}'}
          - {value: 1, labels: '{alertname="OncewardUnmatchedOptOut"}'}
          - {value: 1, labels: '{alertname="OncewardExpiries"}'}
          - {value: 1, labels: '{alertname="OncewardWebhooksRefused",provider="mail",result="unverified"}'}
          - {value: 1, labels: '{alertname="OncewardReceiptsMissing",provider="mail"}'}
          - {value: 1, labels: '{alertname="OncewardQueueWithoutWorker",queue="onceward-bulk"}'}
          - {value: 1, labels: '{alertname="OncewardStrayStarts"}'}
          - {value: 1, labels: '{alertname="OncewardInboxStuck"}'}
          - {value: 1, labels: '{alertname="OncewardStoreDown",store="redis"}'}
          - {value: 1, labels: '{alertname="OncewardStoreDown",store="database"}'}
          - {value: 1, labels: '{alertname="OncewardRequestsRefused",cause="invalid"}'}
          - {value: 1, labels: '{alertname="OncewardRedisLostData"}'}
          - {value: 1, labels: '{alertname="OncewardRedisEvicts"}'}

  - name: a deploy that never finished
    interval: 1m
    input_series:
      - {series: 'onceward_database_current{instance="a"}', values: 0x70}
      - {series: 'onceward_database_current{instance="b"}', values: 1x70}
    alert_rule_test:
      - alertname: OncewardDatabaseVersion
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations: {summary: A process runs another version of Onceward than the database has}

  - name: silence is an alert too
    interval: 1m
    input_series:
      - {series: 'onceward_store_up{store="redis"}', values: 1x5 stale}
    alert_rule_test:
      - alertname: OncewardSilent
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations: {summary: No worker or gateway reports metrics}

  - name: a busy outbox, a relay's restart and a relay that is gone for good wake nobody
    interval: 1m
    input_series:
      - {series: 'onceward_store_up{store="redis"}', values: 1x60}
      - {series: 'onceward_outbox_up{outbox="shop",instance="a"}', values: 1x10 stale}
      - {series: 'onceward_outbox_up{outbox="shop",instance="b"}', values: 1x20 stale _ 1x38}
      - {series: 'onceward_outbox_oldest_age_seconds{outbox="shop",priority="critical"}', values: 5x60}
      - {series: 'onceward_outbox_oldest_age_seconds{outbox="shop",priority="bulk"}', values: 0+60x60}
      - {series: 'onceward_outbox_set_aside{outbox="shop"}', values: 0x60}
      - {series: 'onceward_outbox_missing_key{outbox="shop"}', values: 0x10 4 4 0x48}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[1h])
        eval_time: 1h
        exp_samples: []

  - name: each fault of an outbox fires, also with no relay left to report it
    interval: 1m
    input_series:
      - {series: 'onceward_store_up{store="redis"}', values: 1x40}
      - {series: 'onceward_outbox_up{outbox="shop"}', values: 1x40}
      - {series: 'onceward_outbox_up{outbox="gone"}', values: 1x5 stale}
      - {series: 'onceward_outbox_up{outbox="unreadable"}', values: 0x40}
      - {series: 'onceward_outbox_oldest_age_seconds{outbox="shop",priority="critical"}', values: 0+60x40}
      - {series: 'onceward_outbox_oldest_age_seconds{outbox="shop",priority="normal"}', values: 0+60x40}
      - {series: 'onceward_outbox_oldest_age_seconds{outbox="bills",priority="bulk"}', values: 21000+60x40}
      - {series: 'onceward_outbox_set_aside{outbox="shop",instance="a"}', values: 2x40}
      - {series: 'onceward_outbox_set_aside{outbox="shop",instance="b"}', values: 2x40}
      - {series: 'onceward_outbox_missing_key{outbox="shop"}', values: 1x40}
    promql_expr_test:
      - expr: count without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {value: 1, labels: '{alertname="OncewardOutboxCriticalLate",outbox="shop"}'}
          - {value: 1, labels: '{alertname="OncewardOutboxLate",outbox="shop"}'}
          - {value: 1, labels: '{alertname="OncewardOutboxLate",outbox="bills"}'}
          - {value: 1, labels: '{alertname="OncewardOutboxSetAside",outbox="shop"}'}
          - {value: 1, labels: '{alertname="OncewardOutboxMissingKey",outbox="shop"}'}
          - {value: 1, labels: '{alertname="OncewardRelayAbsent",outbox="gone"}'}
          - {value: 1, labels: '{alertname="OncewardRelayAbsent",outbox="unreadable"}'}
