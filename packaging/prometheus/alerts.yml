# Alerts for sonde and for what it watches. The thresholds are starting points.
#
# Each alert has the `command` to run next, as root on its instance, and its section in the `manual`.
# Names come from the watched programs, so a command quotes them, with ? for what could end the quote.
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

      - record: comm_result:sonde_file_opens_denied:increase5m
        expr: |
          sum by (job, instance, unit, container_id, comm, result) (
            (
              (sonde_file_opens_total{result=~"EACCES|EPERM"}
                unless sonde_file_opens_total{result=~"EACCES|EPERM"} offset 5m)
              and on (job, instance) instance:sonde_births_known
            )
            or increase(sonde_file_opens_total{result=~"EACCES|EPERM"}[5m])
          )

      - record: route:sonde_nginx_route_requests:increase5m
        expr: |
          sum by (job, instance, server, route) (
            (
              (sonde_nginx_route_requests_total{status_class!="1xx"}
                unless sonde_nginx_route_requests_total{status_class!="1xx"} offset 5m)
              and on (job, instance) instance:sonde_births_known
            )
            or increase(sonde_nginx_route_requests_total{status_class!="1xx"}[5m])
          )

      - record: route:sonde_nginx_backend_linked_requests:increase5m
        expr: |
          sum by (job, instance, server, location, route) (
            (
              (sonde_nginx_backend_requests_total{link="linked"}
                unless sonde_nginx_backend_requests_total{link="linked"} offset 5m)
              and on (job, instance) instance:sonde_births_known
            )
            or increase(sonde_nginx_backend_requests_total{link="linked"}[5m])
          )

      - record: route_state:sonde_nginx_backend_time_seconds:increase5m
        expr: |
          sum by (job, instance, server, location, route, state) (
            (
              (sonde_nginx_backend_time_seconds_total unless sonde_nginx_backend_time_seconds_total offset 5m)
              and on (job, instance) instance:sonde_births_known
            )
            or increase(sonde_nginx_backend_time_seconds_total[5m])
          )

      - record: route_digest:sonde_nginx_backend_statements:increase5m
        expr: |
          sum by (job, instance, server, location, route, digest) (
            (
              (sonde_nginx_backend_statements_total unless sonde_nginx_backend_statements_total offset 5m)
              and on (job, instance) instance:sonde_births_known
            )
            or increase(sonde_nginx_backend_statements_total[5m])
          )

      - record: device_comm:sonde_block_io_bytes:increase5m
        expr: |
          sum by (job, instance, device, unit, container_id, comm) (
            (
              (sonde_block_io_bytes_total{layer="physical", op=~"read|write"}
                unless sonde_block_io_bytes_total{layer="physical", op=~"read|write"} offset 5m)
              and on (job, instance) instance:sonde_births_known
            )
            or increase(sonde_block_io_bytes_total{layer="physical", op=~"read|write"}[5m])
          )

      - record: state:sonde_mysql_statement_time_seconds:increase5m
        expr: |
          sum by (job, instance, state) (
            (
              (sonde_mysql_statement_time_seconds_total unless sonde_mysql_statement_time_seconds_total offset 5m)
              and on (job, instance) instance:sonde_births_known
            )
            or increase(sonde_mysql_statement_time_seconds_total[5m])
          )

      - record: state:sonde_postgres_statement_time_seconds:increase5m
        expr: |
          sum by (job, instance, state) (
            (
              (sonde_postgres_statement_time_seconds_total unless sonde_postgres_statement_time_seconds_total offset 5m)
              and on (job, instance) instance:sonde_births_known
            )
            or increase(sonde_postgres_statement_time_seconds_total[5m])
          )

      # 1xx is a WebSocket or another upgraded connection, which lasts as long as its client stays.
      - record: location:sonde_nginx_request_duration_seconds:p95
        expr: |
          (
            histogram_quantile(0.95, sum by (job, instance, server, location) (
              (
                (sonde_nginx_request_duration_seconds{status_class!="1xx"} unless sonde_nginx_request_duration_seconds offset 5m)
                and on (job, instance) instance:sonde_births_known
              )
              or increase(sonde_nginx_request_duration_seconds{status_class!="1xx"}[5m])
            ))
            or
            histogram_quantile(0.95, sum by (job, instance, server, location, le) (
              (
                (sonde_nginx_request_duration_seconds_bucket{status_class!="1xx"} unless sonde_nginx_request_duration_seconds_bucket offset 5m)
                and on (job, instance) instance:sonde_births_known
              )
              or increase(sonde_nginx_request_duration_seconds_bucket{status_class!="1xx"}[5m])
            ))
          ) >= 0
          and sum without (status) (location_status:sonde_nginx_requests:increase5m{status!~"1.."}) >= 20

      - alert: SondeDown
        expr: up{job="sonde"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "sonde on {{ $labels.instance }} cannot be scraped."
          command: systemctl status sonde
          manual: /usr/share/doc/sonde/docs/troubleshooting.md

      - alert: SondeProbeSetDown
        expr: sonde_probe_set_up == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The {{ $labels.set }} set is down on {{ $labels.instance }}."
          command: sonde doctor
          manual: /usr/share/doc/sonde/docs/troubleshooting.md

      - alert: SondeTargetNotWatched
        expr: sonde_probe_set_targets{state="failed"} > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The {{ $labels.set }} set cannot attach to a target on {{ $labels.instance }}."
          command: sonde doctor
          manual: /usr/share/doc/sonde/docs/troubleshooting.md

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
          command: sonde top {{ $labels.set }}
          manual: /usr/share/doc/sonde/docs/metrics.md#sondes-own-health

      - alert: SondeSeriesOverflow
        expr: rate(sonde_series_overflow_total[5m]) > 0
        for: 30m
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.family }} on {{ $labels.instance }} is at its series cap; totals stay right, but new origins read __overflow__."
          command: sonde top
          manual: /usr/share/doc/sonde/docs/metrics.md#the-cap-on-series

      - alert: FileOpensOutOfResources
        expr: comm_result:sonde_file_opens_exhausted:increase5m > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.comm }} on {{ $labels.instance }} cannot open files: {{ $labels.result }}."
          command: sonde events opens --error {{ $labels.result }} --since -1h
          manual: /usr/share/doc/sonde/docs/opens.md#kept-records

      # Some programs are denied all day, so a burst must also stand out from the day before.
      - alert: FileOpensDenied
        expr: |
          comm_result:sonde_file_opens_denied:increase5m >= 10
          unless comm_result:sonde_file_opens_denied:increase5m
            < 5 * avg_over_time(comm_result:sonde_file_opens_denied:increase5m[1d] offset 1h)
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.comm }} on {{ $labels.instance }} keeps being denied files: {{ $labels.result }}."
          command: sonde events opens --error {{ $labels.result }} --since -1h
          manual: /usr/share/doc/sonde/docs/incidents.md#a-deploy-breaks-a-files-permissions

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
          command: sonde events nginx --status 5xx --wide --since -1h
          manual: /usr/share/doc/sonde/docs/nginx-upstreams.md

      - alert: NginxSlowRequests
        expr: |
          (
            histogram_quantile(0.99, sum by (job, instance, server, location) (rate(sonde_nginx_request_duration_seconds{status_class!="1xx"}[5m])))
            or
            histogram_quantile(0.99, sum by (job, instance, server, location, le) (rate(sonde_nginx_request_duration_seconds_bucket{status_class!="1xx"}[5m])))
          ) > 2.5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The p99 of {{ $labels.server }} {{ $labels.location }} on {{ $labels.instance }} is over 2.5 s."
          command: sonde events nginx --slower 2.5s --wide --since -1h
          manual: /usr/share/doc/sonde/docs/incidents.md#one-page-of-a-php-site-is-slow

      # It may be over before anyone looks, so its command has a fixed time.
      - alert: NginxLatencySpike
        expr: |
          location:sonde_nginx_request_duration_seconds:p95 > 1
          unless location:sonde_nginx_request_duration_seconds:p95
            < 3 * avg_over_time(location:sonde_nginx_request_duration_seconds:p95[1h] offset 10m)
        labels:
          severity: info
        annotations:
          summary: "The p95 of {{ $labels.server }} {{ $labels.location }} on {{ $labels.instance }} has jumped to over 1 s."
          command: sonde events nginx --slower 1s --since @{{ query "time() - 900" | first | value | printf "%.0f" }}
          manual: /usr/share/doc/sonde/docs/incidents.md#a-spike-came-and-went-hours-ago

      - alert: NginxRouteSlow
        expr: |
          (
            histogram_quantile(0.9, sum by (job, instance, server, route) (rate(sonde_nginx_route_duration_seconds[5m])))
            or
            histogram_quantile(0.9, sum by (job, instance, server, route, le) (rate(sonde_nginx_route_duration_seconds_bucket[5m])))
          ) > 1
          and route:sonde_nginx_route_requests:increase5m >= 5
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The p90 of the route {{ $labels.route }} of {{ $labels.server }} on {{ $labels.instance }} is over 1 s."
          command: sonde events nginx --route '{{ reReplaceAll "[^ -&(-~]" "?" $labels.route }}' --slower 1s --since -1h
          manual: /usr/share/doc/sonde/docs/incidents.md#one-page-of-a-php-site-is-slow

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
          command: sonde events nginx --upstream '{{ reReplaceAll "[^ -&(-~]" "?" $labels.peer }}' --wide --since -1h
          manual: /usr/share/doc/sonde/docs/nginx-upstreams.md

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
          command: sonde events nginx --upstream '{{ reReplaceAll "[^ -&(-~]" "?" $labels.peer }}' --wide --since -1h
          manual: /usr/share/doc/sonde/docs/incidents.md#one-upstream-server-is-slow

      # The wait for a free worker is left out: it grows whatever holds the workers up.
      - alert: BackendWaitsForCpu
        expr: |
          sum without (state) (route_state:sonde_nginx_backend_time_seconds:increase5m{state="queue"})
            / (route:sonde_nginx_backend_linked_requests:increase5m >= 5)
            > 0.1
          and
          sum without (state) (route_state:sonde_nginx_backend_time_seconds:increase5m{state="queue"})
            > 2 * sum without (state) (route_state:sonde_nginx_backend_time_seconds:increase5m{state=~"cpu|sql|sleep"})
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "Requests to {{ $labels.server }} {{ or $labels.route $labels.location }} on {{ $labels.instance }} wait {{ $value | humanizeDuration }} each for a CPU."
          command: sonde events nginx --slower 100ms --since -1h
          manual: /usr/share/doc/sonde/docs/incidents.md#the-application-hits-its-cpu-limit

      - alert: BackendRepeatsStatement
        expr: |
          route_digest:sonde_nginx_backend_statements:increase5m{digest!~"unknown|__overflow__"}
            / ignoring (digest) group_left () (route:sonde_nginx_backend_linked_requests:increase5m >= 5)
            >= 30
        for: 5m
        labels:
          severity: info
        annotations:
          summary: "Each request to {{ $labels.server }} {{ or $labels.route $labels.location }} on {{ $labels.instance }} runs one statement {{ $value | printf \"%.0f\" }} times."
          command: sonde events nginx {{ if $labels.route }}--route '{{ reReplaceAll "[^ -&(-~]" "?" $labels.route }}' {{ end }}--since -1h
          manual: /usr/share/doc/sonde/docs/incidents.md#a-page-makes-60-queries

      - alert: BlockDeviceErrors
        expr: device_op_error:sonde_block_io_errors:increase5m > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} failed a {{ $labels.op }} with {{ $labels.error }}."
          command: sonde events io --device {{ $labels.device }} -x --since -1h
          manual: /usr/share/doc/sonde/docs/io.md#records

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
          command: sonde events io --top --device {{ $labels.device }} --since -15m
          manual: /usr/share/doc/sonde/docs/incidents.md#a-backup-saturates-the-disk

      - alert: BlockDeviceSaturated
        expr: |
          (device_comm:sonde_block_io_bytes:increase5m > 50e6)
            / on (job, instance, device) group_left () sum by (job, instance, device) (device_comm:sonde_block_io_bytes:increase5m)
            > 0.5
          and on (job, instance, device) (
            histogram_quantile(0.9, sum by (job, instance, device) (rate(sonde_block_io_duration_seconds{layer="physical"}[5m])))
            or
            histogram_quantile(0.9, sum by (job, instance, device, le) (rate(sonde_block_io_duration_seconds_bucket{layer="physical"}[5m])))
          ) > 0.05
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} is slow, and {{ or $labels.comm \"an unknown process\" }} causes {{ $value | humanizePercentage }} of its traffic."
          command: sonde events io --top --device {{ $labels.device }} --since -15m
          manual: /usr/share/doc/sonde/docs/incidents.md#a-backup-saturates-the-disk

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
          command: sonde events mysql -x --since -1h
          manual: /usr/share/doc/sonde/docs/mysql.md#records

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
          command: sonde events mysql --slower 1s --since -1h
          manual: /usr/share/doc/sonde/docs/sessions.md#where-the-time-went

      - alert: MysqlLongStatement
        expr: max by (job, instance) (sonde_mysql_oldest_statement_seconds) > 60
        labels:
          severity: warning
        annotations:
          summary: "A statement on {{ $labels.instance }} has been running for {{ $value | humanizeDuration }}."
          command: sonde events mysql --running
          manual: /usr/share/doc/sonde/docs/incidents.md#a-query-runs-away

      - alert: MysqlLongTransaction
        expr: max by (job, instance) (sonde_mysql_oldest_transaction_seconds) > 300
        labels:
          severity: warning
        annotations:
          summary: "A transaction on {{ $labels.instance }} has been open for {{ $value | humanizeDuration }}."
          command: sonde events mysql --running
          manual: /usr/share/doc/sonde/docs/incidents.md#an-idle-transaction-holds-a-row-lock

      # The first half needs waits = detailed. 1205 is a lock time-out.
      - alert: MysqlLockWaits
        expr: |
          (sum without (state) (state:sonde_mysql_statement_time_seconds:increase5m{state="lock"}) >= 5)
            > 0.25 * sum without (state) (state:sonde_mysql_statement_time_seconds:increase5m)
          or sum without (side, result) (side_result:sonde_mysql_commands:increase5m{result="1205"}) > 0
        labels:
          severity: warning
        annotations:
          summary: "MySQL statements on {{ $labels.instance }} are held up by locks."
          command: sonde events mysql --slower 1s --wide --since -1h
          manual: /usr/share/doc/sonde/docs/incidents.md#an-idle-transaction-holds-a-row-lock

      - alert: MysqlLoginsRefused
        expr: |
          side_result:sonde_mysql_logins:increase5m{result=~"[0-9]+"} >= 10
          or side_result:sonde_mysql_logins:increase5m{result="1040"} > 0
        labels:
          severity: warning
        annotations:
          summary: "MySQL logins on {{ $labels.instance }} are refused with error {{ $labels.result }}."
          command: sonde events mysql -x --wide --since -1h
          manual: /usr/share/doc/sonde/docs/sessions.md#users-and-schemas

      - alert: MysqlConnectionsNotDecoded
        expr: sum by (job, instance, side, transport) (rate(sonde_mysql_connections_total{decoded="no"}[15m])) > 0
        for: 30m
        labels:
          severity: info
        annotations:
          summary: "sonde cannot decode some {{ $labels.transport }} connections on {{ $labels.instance }}, so their commands are not counted."
          command: sonde doctor
          manual: /usr/share/doc/sonde/docs/troubleshooting.md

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
          command: sonde events postgres -x --since -1h
          manual: /usr/share/doc/sonde/docs/postgres.md#records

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
          command: sonde events postgres --slower 1s --since -1h
          manual: /usr/share/doc/sonde/docs/sessions.md#where-the-time-went

      - alert: PostgresLongStatement
        expr: max by (job, instance) (sonde_postgres_oldest_statement_seconds) > 60
        labels:
          severity: warning
        annotations:
          summary: "A statement on {{ $labels.instance }} has been running for {{ $value | humanizeDuration }}."
          command: sonde events postgres --running
          manual: /usr/share/doc/sonde/docs/incidents.md#a-query-runs-away

      - alert: PostgresLongTransaction
        expr: max by (job, instance) (sonde_postgres_oldest_transaction_seconds) > 300
        labels:
          severity: warning
        annotations:
          summary: "A transaction on {{ $labels.instance }} has been open for {{ $value | humanizeDuration }}."
          command: sonde events postgres --running
          manual: /usr/share/doc/sonde/docs/incidents.md#an-idle-transaction-holds-a-row-lock

      # The first half needs waits = detailed. 55P03 is a lock time-out.
      - alert: PostgresLockWaits
        expr: |
          (sum without (state) (state:sonde_postgres_statement_time_seconds:increase5m{state="lock"}) >= 5)
            > 0.25 * sum without (state) (state:sonde_postgres_statement_time_seconds:increase5m)
          or sum without (side, result) (side_result:sonde_postgres_commands:increase5m{result="55P03"}) > 0
        labels:
          severity: warning
        annotations:
          summary: "PostgreSQL statements on {{ $labels.instance }} are held up by locks."
          command: sonde events postgres --slower 1s --wide --since -1h
          manual: /usr/share/doc/sonde/docs/incidents.md#an-idle-transaction-holds-a-row-lock

      - alert: PostgresLoginsRefused
        expr: |
          side_result:sonde_postgres_logins:increase5m{result=~"[0-9A-Z]{5}"} >= 10
          or side_result:sonde_postgres_logins:increase5m{result="53300"} > 0
        labels:
          severity: warning
        annotations:
          summary: "PostgreSQL logins on {{ $labels.instance }} are refused with error {{ $labels.result }}."
          command: sonde events postgres -x --wide --since -1h
          manual: /usr/share/doc/sonde/docs/sessions.md#users-and-schemas

      - alert: PostgresConnectionsNotDecoded
        expr: sum by (job, instance, side, transport) (rate(sonde_postgres_connections_total{decoded="no"}[15m])) > 0
        for: 30m
        labels:
          severity: info
        annotations:
          summary: "sonde cannot decode some {{ $labels.transport }} connections on {{ $labels.instance }}, so their commands are not counted."
          command: sonde doctor
          manual: /usr/share/doc/sonde/docs/troubleshooting.md
