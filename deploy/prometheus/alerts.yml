# Each alert has a section of its name in docs/runbook.md.
# Every process reports the same gauges, so they are combined with max. Counters are summed.
groups:
  - name: onceward
    rules:
      - alert: OncewardParkedBacklog
        expr: max(onceward_notifications{state="parked"}) > 0
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value }} notifications are parked, and wait for an operator"

      - alert: OncewardReviewOverdue
        expr: max(onceward_oldest_age_seconds{state="review"}) > 4 * 3600
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "A notification in review was started over 4 hours ago"

      - alert: OncewardBreakerOpen
        expr: max by (provider) (onceward_open_breakers{cause="breaker"}) > 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.provider }} is failing, and its notifications are held"

      - alert: OncewardAccountFault
        expr: max by (provider) (onceward_open_breakers{cause="account_fault"}) > 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.provider }} refuses our account, a sender or a route"

      - alert: OncewardUnrecognisedRefusal
        expr: max by (provider) (onceward_open_breakers{cause="unrecognised_refusal"}) > 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.provider }} refuses a sender's messages, for a cause that we do not know"

      - alert: OncewardStuck
        # A held notification tries again at least every five minutes.
        expr: sum by (code) (increase(onceward_stuck_tries_total[7m])) > 0
        for: 10m
        labels: {severity: page}
        annotations:
          summary: "Notifications are held by a fault on our side: {{ $labels.code }}"

      - alert: OncewardSettingsRefused
        expr: max(onceward_settings_refused) > 0
        for: 2m
        labels: {severity: ticket}
        annotations:
          summary: "The settings file has a mistake, so the previous settings are still in force"

      - alert: OncewardFallbackFailed
        expr: sum(increase(onceward_failed_fallbacks_total[15m])) > 0
        labels: {severity: ticket}
        annotations:
          summary: "A fallback was due and could not be started"

      - alert: OncewardUnmatchedOptOut
        expr: sum(increase(onceward_unmatched_opt_outs_total[1h])) > 0
        labels: {severity: ticket}
        annotations:
          summary: "Someone opted out, and their address could not be read"

      - alert: OncewardExpiries
        expr: sum(increase(onceward_closed_total{state="expired"}[15m])) > 0
        labels: {severity: ticket}
        annotations:
          summary: "Notifications reached their deadline unsent"

      - alert: OncewardWebhooksRefused
        expr: sum by (provider, result) (increase(onceward_webhooks_total{result!="accepted"}[10m])) > 5
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "The gateway refuses webhooks for {{ $labels.provider }} as {{ $labels.result }}"

      - alert: OncewardReceiptsMissing
        expr: max by (provider) (onceward_overdue_receipts) >= 5
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.provider }} accepts messages but reports nothing"

      - alert: OncewardQueueWithoutWorker
        expr: max by (queue) (onceward_queue_workers) == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "No worker serves {{ $labels.queue }}"

      - alert: OncewardStrayStarts
        expr: max(onceward_stray_starts) > 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "Notifications were started on a task queue that no worker serves"

      - alert: OncewardInboxStuck
        expr: max(onceward_inbox_oldest_age_seconds) > 300
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "Events from providers are not reaching their notifications"

      - alert: OncewardRequestsRefused
        expr: sum by (cause) (increase(onceward_refused_requests_total{cause!="duplicate"}[15m])) > 0
        labels: {severity: ticket}
        annotations:
          summary: "Workers refused requests ({{ $labels.cause }}), so nothing was sent for them"

      - alert: OncewardRedisLostData
        expr: max(onceward_redis_lost_data) > 0
        labels: {severity: ticket}
        annotations:
          summary: "Redis was flushed, restarted or failed over in the last hour"

      - alert: OncewardRedisEvicts
        expr: max(onceward_redis_evicts) > 0
        for: 3m
        labels: {severity: page}
        annotations:
          summary: "Redis may drop keys, and no worker or gateway will start on it"

      - alert: OncewardDatabaseVersion
        expr: min(onceward_database_current) == 0
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: "A process runs another version of Onceward than the database has"

      - alert: OncewardStoreDown
        expr: min by (store) (onceward_store_up) == 0
        for: 3m
        labels: {severity: page}
        annotations:
          summary: "Onceward cannot read or write {{ $labels.store }}"

      - alert: OncewardSilent
        expr: absent(onceward_store_up)
        for: 3m
        labels: {severity: page}
        annotations:
          summary: "No worker or gateway reports metrics"

  - name: onceward-outbox
    rules:
      - alert: OncewardOutboxCriticalLate
        expr: max by (outbox) (onceward_outbox_oldest_age_seconds{priority="critical"}) > 60
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "A critical notification has waited over a minute in the outbox {{ $labels.outbox }}"

      - alert: OncewardOutboxLate
        expr: max by (outbox) (onceward_outbox_oldest_age_seconds{priority="normal"} > 600 or onceward_outbox_oldest_age_seconds{priority="bulk"} > 6 * 3600)
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "The outbox {{ $labels.outbox }} is falling behind"

      - alert: OncewardOutboxSetAside
        expr: max by (outbox) (onceward_outbox_set_aside) > 0
        for: 1m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value }} rows of the outbox {{ $labels.outbox }} are set aside, and wait for an operator"

      - alert: OncewardOutboxMissingKey
        expr: min by (outbox) (onceward_outbox_missing_key) > 0
        for: 3m
        labels: {severity: page}
        annotations:
          summary: "The outbox {{ $labels.outbox }} has rows under an encryption key that the relays lack"

      # It knows the outboxes from the past week, so an installation that has none stays quiet.
      - alert: OncewardRelayAbsent
        expr: max by (outbox) (max_over_time(onceward_outbox_up[7d])) unless max by (outbox) (onceward_outbox_up) == 1
        for: 3m
        labels: {severity: page}
        annotations:
          summary: "No relay reads the outbox {{ $labels.outbox }}"
