# Alerts for sonde and for what it watches. The thresholds are starting points.
#
# A series for an error appears with its first error, so it is born non-zero and increase() misses
# that count. The recording rules add it back: a series that was absent five minutes ago, while its
# target was being scraped or had not started yet, has grown by its whole value.
groups:
  - name: sonde
    rules:
      # Hosts on which a new series is really new, not just new to Prometheus.
      - record: instance:sonde_births_known
        expr: |
          group by (job, instance) (
            sonde_build_info offset 5m
            or (time() - process_start_time_seconds < 300 and on (job, instance) sonde_build_info)
          )

      - record: device_op_error:sonde_block_io_errors:increase5m
        expr: |
          (
            (sonde_block_io_errors_total unless sonde_block_io_errors_total offset 5m)
            and on (job, instance) instance:sonde_births_known
          )
          or increase(sonde_block_io_errors_total[5m])

      - record: location_status:sonde_nginx_requests:increase5m
        expr: |
          sum by (job, instance, server, location, status) (
            (
              (sonde_nginx_requests_total unless sonde_nginx_requests_total offset 5m)
              and on (job, instance) instance:sonde_births_known
            )
            or increase(sonde_nginx_requests_total[5m])
          )

      - record: peer_status:sonde_nginx_upstream_tries:increase5m
        expr: |
          sum by (job, instance, upstream, peer, status) (
            (
              (sonde_nginx_upstream_tries_total unless sonde_nginx_upstream_tries_total offset 5m)
              and on (job, instance) instance:sonde_births_known
            )
            or increase(sonde_nginx_upstream_tries_total[5m])
          )

      # Of peers that are known to share a group, and have had enough tries to be compared.
      - record: peer:sonde_nginx_upstream_header_seconds:p90
        expr: |
          (
            histogram_quantile(0.9, sum by (job, instance, upstream, peer) (rate(sonde_nginx_upstream_duration_seconds{phase="header"}[5m])))
            or
            histogram_quantile(0.9, sum by (job, instance, upstream, peer, le) (rate(sonde_nginx_upstream_duration_seconds_bucket{phase="header"}[5m])))
          ) >= 0
          and sum without (status) (peer_status:sonde_nginx_upstream_tries:increase5m{upstream!~"unknown|__overflow__", status=~"[1-4].."}) >= 20

      - record: side_result:sonde_mysql_commands:increase5m
        expr: |
          sum by (job, instance, side, result) (
            (
              (sonde_mysql_commands_total unless sonde_mysql_commands_total offset 5m)
              and on (job, instance) instance:sonde_births_known
            )
            or increase(sonde_mysql_commands_total[5m])
          )

      - record: side_result:sonde_postgres_commands:increase5m
        expr: |
          sum by (job, instance, side, result) (
            (
              (sonde_postgres_commands_total unless sonde_postgres_commands_total offset 5m)
              and on (job, instance) instance:sonde_births_known
            )
            or increase(sonde_postgres_commands_total[5m])
          )

      - record: side_result:sonde_mysql_logins:increase5m
        expr: |
          sum by (job, instance, side, result) (
            (
              (sonde_mysql_logins_total unless sonde_mysql_logins_total offset 5m)
              and on (job, instance) instance:sonde_births_known
            )
            or increase(sonde_mysql_logins_total[5m])
          )

      - record: side_result:sonde_postgres_logins:increase5m
        expr: |
          sum by (job, instance, side, result) (
            (
              (sonde_postgres_logins_total unless sonde_postgres_logins_total offset 5m)
              and on (job, instance) instance:sonde_births_known
            )
            or increase(sonde_postgres_logins_total[5m])
          )

      - record: comm_result:sonde_file_opens_exhausted:increase5m
        expr: |
          sum by (job, instance, unit, container_id, comm, result) (
            (
              (sonde_file_opens_total{result=~"EMFILE|ENFILE|ENOSPC|EDQUOT"}
                unless sonde_file_opens_total{result=~"EMFILE|ENFILE|ENOSPC|EDQUOT"} offset 5m)
              and on (job, instance) instance:sonde_births_known
            )
            or increase(sonde_file_opens_total{result=~"EMFILE|ENFILE|ENOSPC|EDQUOT"}[5m])
          )

      - alert: SondeDown
        expr: up{job="sonde"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "sonde on {{ $labels.instance }} cannot be scraped."

      - alert: SondeProbeSetDown
        expr: sonde_probe_set_up == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The {{ $labels.set }} set is down on {{ $labels.instance }}; run sonde doctor there."

      - alert: SondeTargetNotWatched
        expr: sonde_probe_set_targets{state="failed"} > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The {{ $labels.set }} set cannot attach to a target on {{ $labels.instance }}; see its status page."

      - alert: SondeLosingEvents
        expr: |
          sum by (job, instance, set, reason) (rate(sonde_events_lost_total[5m]))
            > on (job, instance, set) group_left ()
          0.001 * sum by (job, instance, set) (rate(sonde_events_total[5m]))
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The {{ $labels.set }} set on {{ $labels.instance }} loses over 0.1% of its events ({{ $labels.reason }})."

      - alert: SondeSeriesOverflow
        expr: rate(sonde_series_overflow_total[5m]) > 0
        for: 30m
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.family }} on {{ $labels.instance }} is at its series cap; totals stay right, but new origins read __overflow__."

      - alert: FileOpensOutOfResources
        expr: comm_result:sonde_file_opens_exhausted:increase5m > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.comm }} on {{ $labels.instance }} cannot open files: {{ $labels.result }}."

      - alert: NginxServerErrors
        expr: |
          sum without (status) (location_status:sonde_nginx_requests:increase5m{status=~"5.."})
            / (sum without (status) (location_status:sonde_nginx_requests:increase5m) >= 20)
            > 0.05
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests to {{ $labels.server }} {{ $labels.location }} on {{ $labels.instance }} get a 5xx status."

      - alert: NginxSlowRequests
        expr: |
          (
            histogram_quantile(0.99, sum by (job, instance, server, location) (rate(sonde_nginx_request_duration_seconds[5m])))
            or
            histogram_quantile(0.99, sum by (job, instance, server, location, le) (rate(sonde_nginx_request_duration_seconds_bucket[5m])))
          ) > 2.5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The p99 of {{ $labels.server }} {{ $labels.location }} on {{ $labels.instance }} is over 2.5 s."

      # nginx rests a peer that has failed, so a dead one gets few tries.
      - alert: NginxUpstreamPeerFails
        expr: |
          (sum without (status) (peer_status:sonde_nginx_upstream_tries:increase5m{status=~"5.."}) >= 5)
            / sum without (status) (peer_status:sonde_nginx_upstream_tries:increase5m)
            > 0.25
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of tries at {{ $labels.peer }} in {{ $labels.upstream }} fail on {{ $labels.instance }}."

      # The second half is three times the mean of the other peers.
      - alert: NginxUpstreamPeerSlow
        expr: |
          (peer:sonde_nginx_upstream_header_seconds:p90 > 0.1)
            > 3 * (
              (sum without (peer) (peer:sonde_nginx_upstream_header_seconds:p90) - ignoring (peer) group_right () peer:sonde_nginx_upstream_header_seconds:p90)
                / ignoring (peer) group_left () (count without (peer) (peer:sonde_nginx_upstream_header_seconds:p90) - 1 > 0)
            )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.peer }} is over three times as slow as the rest of {{ $labels.upstream }} on {{ $labels.instance }}."

      - alert: BlockDeviceErrors
        expr: device_op_error:sonde_block_io_errors:increase5m > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} failed a {{ $labels.op }} with {{ $labels.error }}."

      - alert: BlockDeviceSlow
        expr: |
          (
            histogram_quantile(0.99, sum by (job, instance, device) (rate(sonde_block_io_duration_seconds{layer="physical"}[5m])))
            or
            histogram_quantile(0.99, sum by (job, instance, device, le) (rate(sonde_block_io_duration_seconds_bucket{layer="physical"}[5m])))
          ) > 0.5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The p99 of {{ $labels.device }} on {{ $labels.instance }} is over 0.5 s."

      - alert: MysqlErrors
        expr: |
          sum without (result) (side_result:sonde_mysql_commands:increase5m{result!="ok"})
            / (sum without (result) (side_result:sonde_mysql_commands:increase5m) >= 20)
            > 0.05
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of MySQL commands fail on {{ $labels.instance }} ({{ $labels.side }} side)."

      - alert: MysqlSlowStatements
        expr: |
          (
            histogram_quantile(0.99, sum by (job, instance, side) (rate(sonde_mysql_command_duration_seconds{command=~"query|execute"}[5m])))
            or
            histogram_quantile(0.99, sum by (job, instance, side, le) (rate(sonde_mysql_command_duration_seconds_bucket{command=~"query|execute"}[5m])))
          ) > 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The p99 of MySQL statements on {{ $labels.instance }} ({{ $labels.side }} side) is over 1 s."

      - alert: MysqlLongStatement
        expr: max by (job, instance) (sonde_mysql_oldest_statement_seconds) > 60
        labels:
          severity: warning
        annotations:
          summary: "A statement on {{ $labels.instance }} has been running for {{ $value | humanizeDuration }}."

      - alert: MysqlLongTransaction
        expr: max by (job, instance) (sonde_mysql_oldest_transaction_seconds) > 300
        labels:
          severity: warning
        annotations:
          summary: "A transaction on {{ $labels.instance }} has been open for {{ $value | humanizeDuration }}."

      - alert: MysqlLoginsRefused
        expr: |
          side_result:sonde_mysql_logins:increase5m{result=~"[0-9]+"} >= 10
          or side_result:sonde_mysql_logins:increase5m{result="1040"} > 0
        labels:
          severity: warning
        annotations:
          summary: "MySQL logins on {{ $labels.instance }} are refused with error {{ $labels.result }}."

      - alert: MysqlConnectionsNotDecoded
        expr: sum by (job, instance, side, transport) (rate(sonde_mysql_connections_total{decoded="no"}[15m])) > 0
        for: 30m
        labels:
          severity: info
        annotations:
          summary: "sonde cannot decode some {{ $labels.transport }} connections on {{ $labels.instance }}, so their commands are not counted."

      - alert: PostgresErrors
        expr: |
          sum without (result) (side_result:sonde_postgres_commands:increase5m{result!="ok"})
            / (sum without (result) (side_result:sonde_postgres_commands:increase5m) >= 20)
            > 0.05
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of PostgreSQL commands fail on {{ $labels.instance }} ({{ $labels.side }} side)."

      - alert: PostgresSlowStatements
        expr: |
          (
            histogram_quantile(0.99, sum by (job, instance, side) (rate(sonde_postgres_command_duration_seconds{command=~"query|execute"}[5m])))
            or
            histogram_quantile(0.99, sum by (job, instance, side, le) (rate(sonde_postgres_command_duration_seconds_bucket{command=~"query|execute"}[5m])))
          ) > 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The p99 of PostgreSQL statements on {{ $labels.instance }} ({{ $labels.side }} side) is over 1 s."

      - alert: PostgresLongStatement
        expr: max by (job, instance) (sonde_postgres_oldest_statement_seconds) > 60
        labels:
          severity: warning
        annotations:
          summary: "A statement on {{ $labels.instance }} has been running for {{ $value | humanizeDuration }}."

      - alert: PostgresLongTransaction
        expr: max by (job, instance) (sonde_postgres_oldest_transaction_seconds) > 300
        labels:
          severity: warning
        annotations:
          summary: "A transaction on {{ $labels.instance }} has been open for {{ $value | humanizeDuration }}."

      - alert: PostgresLoginsRefused
        expr: |
          side_result:sonde_postgres_logins:increase5m{result=~"[0-9A-Z]{5}"} >= 10
          or side_result:sonde_postgres_logins:increase5m{result="53300"} > 0
        labels:
          severity: warning
        annotations:
          summary: "PostgreSQL logins on {{ $labels.instance }} are refused with error {{ $labels.result }}."

      - alert: PostgresConnectionsNotDecoded
        expr: sum by (job, instance, side, transport) (rate(sonde_postgres_connections_total{decoded="no"}[15m])) > 0
        for: 30m
        labels:
          severity: info
        annotations:
          summary: "sonde cannot decode some {{ $labels.transport }} connections on {{ $labels.instance }}, so their commands are not counted."
