# Run with: promtool test rules alerts_test.yml
rule_files:
  - alerts.yml
evaluation_interval: 1m

tests:
  - name: a disk error series that is born non-zero fires once, then clears
    interval: 1m
    input_series:
      - {series: 'sonde_build_info{instance="a"}', values: 1x30}
      - {series: 'sonde_block_io_errors_total{instance="a",device="sda",op="read",error="EIO"}', values: _x10 1x20}
    promql_expr_test:
      - expr: increase(sonde_block_io_errors_total[5m]) > 0
        eval_time: 12m
        exp_samples: []
    alert_rule_test:
      - {eval_time: 9m, alertname: BlockDeviceErrors}
      - eval_time: 10m
        alertname: BlockDeviceErrors
        exp_alerts: &disk_error
          - exp_labels: {severity: critical, instance: a, device: sda, op: read, error: EIO}
            exp_annotations:
              summary: sda on a failed a read with EIO.
              command: sonde events io --device sda -x --since -1h
              manual: /usr/share/doc/sonde/docs/io.md#records
      - {eval_time: 14m, alertname: BlockDeviceErrors, exp_alerts: *disk_error}
      - {eval_time: 25m, alertname: BlockDeviceErrors}

  - name: an error in sonde's first minute fires
    interval: 1m
    input_series:
      - {series: 'sonde_build_info{instance="a"}', values: _x10 1x10}
      - {series: 'process_start_time_seconds{instance="a"}', values: _x10 590x10}
      - {series: 'sonde_block_io_errors_total{instance="a",device="sda",op="read",error="EIO"}', values: _x10 1x10}
    alert_rule_test:
      - {eval_time: 11m, alertname: BlockDeviceErrors, exp_alerts: *disk_error}

  - name: old errors on a host that is only now scraped stay quiet, and a further one fires
    interval: 1m
    input_series:
      - {series: 'sonde_build_info{instance="a"}', values: _x10 1x20}
      - {series: 'process_start_time_seconds{instance="a"}', values: _x10 0x20}
      - {series: 'sonde_block_io_errors_total{instance="a",device="sda",op="read",error="EIO"}', values: _x10 7x10 8x10}
    alert_rule_test:
      - {eval_time: 11m, alertname: BlockDeviceErrors}
      - {eval_time: 16m, alertname: BlockDeviceErrors}
      - {eval_time: 22m, alertname: BlockDeviceErrors, exp_alerts: *disk_error}

  - name: a burst of 502s that is born non-zero fires, and a rare 500 does not
    interval: 1m
    input_series:
      - {series: 'sonde_build_info{instance="a"}', values: 1x20}
      - {series: 'sonde_nginx_requests_total{instance="a",server="shop",location="/api",status="200"}', values: 0+60x20}
      - {series: 'sonde_nginx_requests_total{instance="a",server="shop",location="/api",status="502"}', values: _x10 100x10}
      - {series: 'sonde_nginx_requests_total{instance="a",server="shop",location="/",status="200"}', values: 0+600x20}
      - {series: 'sonde_nginx_requests_total{instance="a",server="shop",location="/",status="500"}', values: 0+1x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: NginxServerErrors}
      - eval_time: 13m
        alertname: NginxServerErrors
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, server: shop, location: /api}
            exp_annotations:
              summary: 25% of requests to shop /api on a get a 5xx status.
              command: sonde events nginx --status 5xx --wide --since -1h
              manual: /usr/share/doc/sonde/docs/nginx-upstreams.md

  - name: running out of descriptors fires, and a missing file does not
    interval: 1m
    input_series:
      - {series: 'sonde_build_info{instance="a"}', values: 1x20}
      - {series: 'sonde_file_opens_total{instance="a",comm="java",result="EMFILE"}', values: _x10 3x10}
      - {series: 'sonde_file_opens_total{instance="a",comm="java",result="ENOENT"}', values: 0+50x20}
    alert_rule_test:
      - eval_time: 11m
        alertname: FileOpensOutOfResources
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, comm: java, result: EMFILE}
            exp_annotations:
              summary: "java on a cannot open files: EMFILE."
              command: sonde events opens --error EMFILE --since -1h
              manual: /usr/share/doc/sonde/docs/opens.md#kept-records

  - name: MySQL errors and undecoded connections
    interval: 1m
    input_series:
      - {series: 'sonde_mysql_commands_total{instance="a",side="server",result="ok"}', values: 0+90x40}
      - {series: 'sonde_mysql_commands_total{instance="a",side="server",result="1213"}', values: 0+10x40}
      - {series: 'sonde_mysql_commands_total{instance="b",side="server",result="ok"}', values: 0+990x40}
      - {series: 'sonde_mysql_commands_total{instance="b",side="server",result="1062"}', values: 0+10x40}
      - {series: 'sonde_mysql_connections_total{instance="a",side="server",transport="tcp",decoded="no"}', values: 0+1x40}
      - {series: 'sonde_mysql_connections_total{instance="b",side="server",transport="tcp",decoded="yes"}', values: 0+1x40}
    alert_rule_test:
      - eval_time: 10m
        alertname: MysqlErrors
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, side: server}
            exp_annotations:
              summary: 10% of MySQL commands fail on a (server side).
              command: sonde events mysql -x --since -1h
              manual: /usr/share/doc/sonde/docs/mysql.md#records
      - eval_time: 35m
        alertname: MysqlConnectionsNotDecoded
        exp_alerts:
          - exp_labels: {severity: info, instance: a, side: server, transport: tcp}
            exp_annotations:
              summary: sonde cannot decode some tcp connections on a, so their commands are not counted.
              command: sonde doctor
              manual: /usr/share/doc/sonde/docs/troubleshooting.md

  - name: long and slow statements, long transactions, and refused logins
    interval: 1m
    input_series:
      - {series: 'sonde_build_info{instance="a"}', values: 1x20}
      - {series: 'sonde_mysql_oldest_statement_seconds{instance="a"}', values: 0x12 30 90 150}
      - {series: 'sonde_mysql_oldest_statement_seconds{instance="b"}', values: 30x20}
      - {series: 'sonde_mysql_oldest_transaction_seconds{instance="a"}', values: 0+60x20}
      - {series: 'sonde_mysql_oldest_transaction_seconds{instance="b"}', values: 200x20}
      - {series: 'sonde_mysql_logins_total{instance="a",side="server",result="ok"}', values: 0+100x20}
      - {series: 'sonde_mysql_logins_total{instance="a",side="server",result="1045"}', values: 0+5x20}
      - {series: 'sonde_mysql_logins_total{instance="a",side="server",result="1049"}', values: 0+1x20}
      - {series: 'sonde_mysql_logins_total{instance="a",side="server",result="1040"}', values: _x13 1x7}
      - {series: 'sonde_mysql_command_duration_seconds_bucket{instance="a",side="server",command="query",le="1.0"}', values: 0+90x20}
      - {series: 'sonde_mysql_command_duration_seconds_bucket{instance="a",side="server",command="query",le="2.5"}', values: 0+100x20}
      - {series: 'sonde_mysql_command_duration_seconds_bucket{instance="a",side="server",command="query",le="+Inf"}', values: 0+100x20}
      - {series: 'sonde_mysql_command_duration_seconds_bucket{instance="b",side="server",command="query",le="1.0"}', values: 0+100x20}
      - {series: 'sonde_mysql_command_duration_seconds_bucket{instance="b",side="server",command="query",le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: MysqlSlowStatements
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, side: server}
            exp_annotations:
              summary: The p99 of MySQL statements on a (server side) is over 1 s.
              command: sonde events mysql --slower 1s --since -1h
              manual: /usr/share/doc/sonde/docs/sessions.md#where-the-time-went
      - eval_time: 15m
        alertname: MysqlLongStatement
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: A statement on a has been running for 2m 30s.
              command: sonde events mysql --running
              manual: /usr/share/doc/sonde/docs/incidents.md#a-query-runs-away
      - eval_time: 15m
        alertname: MysqlLongTransaction
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: A transaction on a has been open for 15m 0s.
              command: sonde events mysql --running
              manual: /usr/share/doc/sonde/docs/incidents.md#an-idle-transaction-holds-a-row-lock
      - eval_time: 15m
        alertname: MysqlLoginsRefused
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, side: server, result: "1040"}
            exp_annotations:
              summary: MySQL logins on a are refused with error 1040.
              command: sonde events mysql -x --wide --since -1h
              manual: /usr/share/doc/sonde/docs/sessions.md#users-and-schemas
          - exp_labels: {severity: warning, instance: a, side: server, result: "1045"}
            exp_annotations:
              summary: MySQL logins on a are refused with error 1045.
              command: sonde events mysql -x --wide --since -1h
              manual: /usr/share/doc/sonde/docs/sessions.md#users-and-schemas

  - name: slow locations and devices fire, and fast ones do not
    interval: 1m
    input_series:
      - {series: 'sonde_nginx_request_duration_seconds_bucket{instance="a",server="shop",location="/api",le="2.5"}', values: 0+90x20}
      - {series: 'sonde_nginx_request_duration_seconds_bucket{instance="a",server="shop",location="/api",le="5.0"}', values: 0+100x20}
      - {series: 'sonde_nginx_request_duration_seconds_bucket{instance="a",server="shop",location="/api",le="+Inf"}', values: 0+100x20}
      - {series: 'sonde_nginx_request_duration_seconds_bucket{instance="a",server="shop",location="/",le="2.5"}', values: 0+100x20}
      - {series: 'sonde_nginx_request_duration_seconds_bucket{instance="a",server="shop",location="/",le="+Inf"}', values: 0+100x20}
      - {series: 'sonde_block_io_duration_seconds_bucket{instance="a",device="sda",layer="physical",le="0.5"}', values: 0+90x20}
      - {series: 'sonde_block_io_duration_seconds_bucket{instance="a",device="sda",layer="physical",le="1.0"}', values: 0+100x20}
      - {series: 'sonde_block_io_duration_seconds_bucket{instance="a",device="sda",layer="physical",le="+Inf"}', values: 0+100x20}
      - {series: 'sonde_block_io_duration_seconds_bucket{instance="a",device="sdb",layer="physical",le="0.5"}', values: 0+100x20}
      - {series: 'sonde_block_io_duration_seconds_bucket{instance="a",device="sdb",layer="physical",le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: NginxSlowRequests
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, server: shop, location: /api}
            exp_annotations:
              summary: The p99 of shop /api on a is over 2.5 s.
              command: sonde events nginx --slower 2.5s --wide --since -1h
              manual: /usr/share/doc/sonde/docs/incidents.md#one-page-of-a-php-site-is-slow
      - eval_time: 15m
        alertname: BlockDeviceSlow
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, device: sda}
            exp_annotations:
              summary: The p99 of sda on a is over 0.5 s.
              command: sonde events io --top --device sda --since -15m
              manual: /usr/share/doc/sonde/docs/incidents.md#a-backup-saturates-the-disk

  - name: of three peers the dead one and the slow one fire
    interval: 1m
    input_series:
      - {series: 'sonde_nginx_upstream_tries_total{instance="a",upstream="app",peer="good",status="200"}', values: 0+600x20}
      - {series: 'sonde_nginx_upstream_tries_total{instance="a",upstream="app",peer="good",status="502"}', values: 0+2x20}
      - {series: 'sonde_nginx_upstream_duration_seconds_bucket{instance="a",upstream="app",peer="good",phase="header",le="0.05"}', values: 0+600x20}
      - {series: 'sonde_nginx_upstream_duration_seconds_bucket{instance="a",upstream="app",peer="good",phase="header",le="+Inf"}', values: 0+600x20}
      - {series: 'sonde_nginx_upstream_tries_total{instance="a",upstream="app",peer="slow",status="200"}', values: 0+600x20}
      - {series: 'sonde_nginx_upstream_duration_seconds_bucket{instance="a",upstream="app",peer="slow",phase="header",le="1.0"}', values: 0+600x20}
      - {series: 'sonde_nginx_upstream_duration_seconds_bucket{instance="a",upstream="app",peer="slow",phase="header",le="+Inf"}', values: 0+600x20}
      - {series: 'sonde_nginx_upstream_tries_total{instance="a",upstream="app",peer="dead",status="502"}', values: 0+6x20}
      # Too few tries to judge.
      - {series: 'sonde_nginx_upstream_tries_total{instance="a",upstream="app",peer="spare",status="200"}', values: 0+1x20}
      - {series: 'sonde_nginx_upstream_duration_seconds_bucket{instance="a",upstream="app",peer="spare",phase="header",le="5.0"}', values: 0+1x20}
      - {series: 'sonde_nginx_upstream_duration_seconds_bucket{instance="a",upstream="app",peer="spare",phase="header",le="+Inf"}', values: 0+1x20}
      # Slow, with nothing to compare it to.
      - {series: 'sonde_nginx_upstream_tries_total{instance="a",upstream="reports",peer="alone",status="200"}', values: 0+60x20}
      - {series: 'sonde_nginx_upstream_duration_seconds_bucket{instance="a",upstream="reports",peer="alone",phase="header",le="5.0"}', values: 0+60x20}
      - {series: 'sonde_nginx_upstream_duration_seconds_bucket{instance="a",upstream="reports",peer="alone",phase="header",le="+Inf"}', values: 0+60x20}
      # Not one group.
      - {series: 'sonde_nginx_upstream_tries_total{instance="a",upstream="unknown",peer="one",status="200"}', values: 0+60x20}
      - {series: 'sonde_nginx_upstream_duration_seconds_bucket{instance="a",upstream="unknown",peer="one",phase="header",le="0.05"}', values: 0+60x20}
      - {series: 'sonde_nginx_upstream_duration_seconds_bucket{instance="a",upstream="unknown",peer="one",phase="header",le="+Inf"}', values: 0+60x20}
      - {series: 'sonde_nginx_upstream_tries_total{instance="a",upstream="unknown",peer="another",status="200"}', values: 0+60x20}
      - {series: 'sonde_nginx_upstream_duration_seconds_bucket{instance="a",upstream="unknown",peer="another",phase="header",le="5.0"}', values: 0+60x20}
      - {series: 'sonde_nginx_upstream_duration_seconds_bucket{instance="a",upstream="unknown",peer="another",phase="header",le="+Inf"}', values: 0+60x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: NginxUpstreamPeerFails
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, upstream: app, peer: dead}
            exp_annotations:
              summary: 100% of tries at dead in app fail on a.
              command: sonde events nginx --upstream 'dead' --wide --since -1h
              manual: /usr/share/doc/sonde/docs/nginx-upstreams.md
      - eval_time: 15m
        alertname: NginxUpstreamPeerSlow
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, upstream: app, peer: slow}
            exp_annotations:
              summary: slow is over three times as slow as the rest of app on a.
              command: sonde events nginx --upstream 'slow' --wide --since -1h
              manual: /usr/share/doc/sonde/docs/incidents.md#one-upstream-server-is-slow

  - name: sonde's own health
    interval: 1m
    input_series:
      - {series: 'up{job="sonde",instance="a"}', values: 1x40}
      - {series: 'up{job="sonde",instance="b"}', values: 0x40}
      - {series: 'sonde_probe_set_up{instance="a",set="io"}', values: 0x40}
      - {series: 'sonde_probe_set_up{instance="a",set="opens"}', values: 1x40}
      - {series: 'sonde_probe_set_targets{instance="a",set="nginx",state="attached"}', values: 2x40}
      - {series: 'sonde_probe_set_targets{instance="a",set="nginx",state="failed"}', values: 1x40}
      - {series: 'sonde_events_total{instance="a",set="opens"}', values: 0+100000x40}
      - {series: 'sonde_events_lost_total{instance="a",set="opens",reason="ring_full"}', values: 0+500x40}
      - {series: 'sonde_events_lost_total{instance="a",set="opens",reason="skipped"}', values: 0+1x40}
      - {series: 'sonde_series_overflow_total{instance="a",family="sonde_file_opens_total"}', values: 0+5x40}
      - {series: 'sonde_series_overflow_total{instance="a",family="sonde_nginx_requests_total"}', values: 0x40}
    alert_rule_test:
      - eval_time: 35m
        alertname: SondeDown
        exp_alerts:
          - exp_labels: {severity: warning, job: sonde, instance: b}
            exp_annotations:
              summary: sonde on b cannot be scraped.
              command: systemctl status sonde
              manual: /usr/share/doc/sonde/docs/troubleshooting.md
      - eval_time: 35m
        alertname: SondeProbeSetDown
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, set: io}
            exp_annotations:
              summary: The io set is down on a.
              command: sonde doctor
              manual: /usr/share/doc/sonde/docs/troubleshooting.md
      - eval_time: 35m
        alertname: SondeTargetNotWatched
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, set: nginx, state: failed}
            exp_annotations:
              summary: The nginx set cannot attach to a target on a.
              command: sonde doctor
              manual: /usr/share/doc/sonde/docs/troubleshooting.md
      - eval_time: 35m
        alertname: SondeLosingEvents
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, set: opens, reason: ring_full}
            exp_annotations:
              summary: The opens set on a loses over 0.1% of its events (ring_full).
              command: sonde top opens
              manual: /usr/share/doc/sonde/docs/metrics.md#sondes-own-health
      - eval_time: 35m
        alertname: SondeSeriesOverflow
        exp_alerts:
          - exp_labels: {severity: info, instance: a, family: sonde_file_opens_total}
            exp_annotations:
              summary: sonde_file_opens_total on a is at its series cap; totals stay right, but new origins read __overflow__.
              command: sonde top
              manual: /usr/share/doc/sonde/docs/metrics.md#the-cap-on-series

  - name: for PostgreSQL, PostgreSQL errors and undecoded connections
    interval: 1m
    input_series:
      - {series: 'sonde_postgres_commands_total{instance="a",side="server",result="ok"}', values: 0+90x40}
      - {series: 'sonde_postgres_commands_total{instance="a",side="server",result="40P01"}', values: 0+10x40}
      - {series: 'sonde_postgres_commands_total{instance="b",side="server",result="ok"}', values: 0+990x40}
      - {series: 'sonde_postgres_commands_total{instance="b",side="server",result="23505"}', values: 0+10x40}
      - {series: 'sonde_postgres_connections_total{instance="a",side="server",transport="tcp",decoded="no"}', values: 0+1x40}
      - {series: 'sonde_postgres_connections_total{instance="b",side="server",transport="tcp",decoded="yes"}', values: 0+1x40}
    alert_rule_test:
      - eval_time: 10m
        alertname: PostgresErrors
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, side: server}
            exp_annotations:
              summary: 10% of PostgreSQL commands fail on a (server side).
              command: sonde events postgres -x --since -1h
              manual: /usr/share/doc/sonde/docs/postgres.md#records
      - eval_time: 35m
        alertname: PostgresConnectionsNotDecoded
        exp_alerts:
          - exp_labels: {severity: info, instance: a, side: server, transport: tcp}
            exp_annotations:
              summary: sonde cannot decode some tcp connections on a, so their commands are not counted.
              command: sonde doctor
              manual: /usr/share/doc/sonde/docs/troubleshooting.md

  - name: for PostgreSQL, long and slow statements, long transactions, and refused logins
    interval: 1m
    input_series:
      - {series: 'sonde_build_info{instance="a"}', values: 1x20}
      - {series: 'sonde_postgres_oldest_statement_seconds{instance="a"}', values: 0x12 30 90 150}
      - {series: 'sonde_postgres_oldest_statement_seconds{instance="b"}', values: 30x20}
      - {series: 'sonde_postgres_oldest_transaction_seconds{instance="a"}', values: 0+60x20}
      - {series: 'sonde_postgres_oldest_transaction_seconds{instance="b"}', values: 200x20}
      - {series: 'sonde_postgres_logins_total{instance="a",side="server",result="ok"}', values: 0+100x20}
      - {series: 'sonde_postgres_logins_total{instance="a",side="server",result="28P01"}', values: 0+5x20}
      - {series: 'sonde_postgres_logins_total{instance="a",side="server",result="3D000"}', values: 0+1x20}
      - {series: 'sonde_postgres_logins_total{instance="a",side="server",result="53300"}', values: _x13 1x7}
      - {series: 'sonde_postgres_command_duration_seconds_bucket{instance="a",side="server",command="query",le="1.0"}', values: 0+90x20}
      - {series: 'sonde_postgres_command_duration_seconds_bucket{instance="a",side="server",command="query",le="2.5"}', values: 0+100x20}
      - {series: 'sonde_postgres_command_duration_seconds_bucket{instance="a",side="server",command="query",le="+Inf"}', values: 0+100x20}
      - {series: 'sonde_postgres_command_duration_seconds_bucket{instance="b",side="server",command="query",le="1.0"}', values: 0+100x20}
      - {series: 'sonde_postgres_command_duration_seconds_bucket{instance="b",side="server",command="query",le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: PostgresSlowStatements
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, side: server}
            exp_annotations:
              summary: The p99 of PostgreSQL statements on a (server side) is over 1 s.
              command: sonde events postgres --slower 1s --since -1h
              manual: /usr/share/doc/sonde/docs/sessions.md#where-the-time-went
      - eval_time: 15m
        alertname: PostgresLongStatement
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: A statement on a has been running for 2m 30s.
              command: sonde events postgres --running
              manual: /usr/share/doc/sonde/docs/incidents.md#a-query-runs-away
      - eval_time: 15m
        alertname: PostgresLongTransaction
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: A transaction on a has been open for 15m 0s.
              command: sonde events postgres --running
              manual: /usr/share/doc/sonde/docs/incidents.md#an-idle-transaction-holds-a-row-lock
      - eval_time: 15m
        alertname: PostgresLoginsRefused
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, side: server, result: "53300"}
            exp_annotations:
              summary: PostgreSQL logins on a are refused with error 53300.
              command: sonde events postgres -x --wide --since -1h
              manual: /usr/share/doc/sonde/docs/sessions.md#users-and-schemas
          - exp_labels: {severity: warning, instance: a, side: server, result: "28P01"}
            exp_annotations:
              summary: PostgreSQL logins on a are refused with error 28P01.
              command: sonde events postgres -x --wide --since -1h
              manual: /usr/share/doc/sonde/docs/sessions.md#users-and-schemas

  - name: a burst of denied opens fires; a few do not, nor does a program that is always denied
    interval: 1m
    input_series:
      - {series: 'sonde_build_info{instance="a"}', values: 1x200}
      - {series: 'sonde_file_opens_total{instance="a",comm="php-fpm",result="EACCES"}', values: _x120 40x30}
      - {series: 'sonde_file_opens_total{instance="a",comm="cat",result="EACCES"}', values: _x120 3x30}
      - {series: 'sonde_file_opens_total{instance="a",comm="ps",result="EACCES"}', values: 0+50x150}
    alert_rule_test:
      - eval_time: 122m
        alertname: FileOpensDenied
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, comm: php-fpm, result: EACCES}
            exp_annotations:
              summary: "php-fpm on a keeps being denied files: EACCES."
              command: sonde events opens --error EACCES --since -1h
              manual: /usr/share/doc/sonde/docs/incidents.md#a-deploy-breaks-a-files-permissions
      - {eval_time: 130m, alertname: FileOpensDenied}

  - name: WebSockets are not slow requests
    interval: 1m
    input_series:
      - {series: 'sonde_build_info{instance="a"}', values: 1x200}
      - {series: 'sonde_nginx_requests_total{instance="a",server="shop",location="/",status="200"}', values: 0+60x20}
      - {series: 'sonde_nginx_requests_total{instance="a",server="shop",location="/",status="101"}', values: 0+60x20}
      - {series: 'sonde_nginx_request_duration_seconds_bucket{instance="a",server="shop",location="/",status_class="2xx",le="0.1"}', values: 0+60x20}
      - {series: 'sonde_nginx_request_duration_seconds_bucket{instance="a",server="shop",location="/",status_class="2xx",le="60.0"}', values: 0+60x20}
      - {series: 'sonde_nginx_request_duration_seconds_bucket{instance="a",server="shop",location="/",status_class="2xx",le="+Inf"}', values: 0+60x20}
      - {series: 'sonde_nginx_request_duration_seconds_bucket{instance="a",server="shop",location="/",status_class="1xx",le="0.1"}', values: 0x20}
      - {series: 'sonde_nginx_request_duration_seconds_bucket{instance="a",server="shop",location="/",status_class="1xx",le="60.0"}', values: 0x20}
      - {series: 'sonde_nginx_request_duration_seconds_bucket{instance="a",server="shop",location="/",status_class="1xx",le="+Inf"}', values: 0+60x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: NginxLatencySpike}
      - {eval_time: 15m, alertname: NginxSlowRequests}

  - name: a minute of time-outs is a spike, and a location that is always slow has none
    interval: 1m
    input_series:
      - {series: 'sonde_build_info{instance="a"}', values: 1x200}
      - {series: 'sonde_nginx_requests_total{instance="a",server="shop",location="/",status="200"}', values: 0+60x60}
      - {series: 'sonde_nginx_requests_total{instance="a",server="shop",location="/",status="504"}', values: _x40 50x20}
      - {series: 'sonde_nginx_requests_total{instance="a",server="shop",location="/report",status="200"}', values: 0+60x60}
      - {series: 'sonde_nginx_request_duration_seconds_bucket{instance="a",server="shop",location="/",status_class="2xx",le="0.1"}', values: 0+60x60}
      - {series: 'sonde_nginx_request_duration_seconds_bucket{instance="a",server="shop",location="/",status_class="2xx",le="2.5"}', values: 0+60x60}
      - {series: 'sonde_nginx_request_duration_seconds_bucket{instance="a",server="shop",location="/",status_class="2xx",le="5.0"}', values: 0+60x60}
      - {series: 'sonde_nginx_request_duration_seconds_bucket{instance="a",server="shop",location="/",status_class="2xx",le="+Inf"}', values: 0+60x60}
      - {series: 'sonde_nginx_request_duration_seconds_bucket{instance="a",server="shop",location="/",status_class="5xx",le="0.1"}', values: _x40 0x20}
      - {series: 'sonde_nginx_request_duration_seconds_bucket{instance="a",server="shop",location="/",status_class="5xx",le="2.5"}', values: _x40 0x20}
      - {series: 'sonde_nginx_request_duration_seconds_bucket{instance="a",server="shop",location="/",status_class="5xx",le="5.0"}', values: _x40 50x20}
      - {series: 'sonde_nginx_request_duration_seconds_bucket{instance="a",server="shop",location="/",status_class="5xx",le="+Inf"}', values: _x40 50x20}
      - {series: 'sonde_nginx_request_duration_seconds_bucket{instance="a",server="shop",location="/report",status_class="2xx",le="1.0"}', values: 0x60}
      - {series: 'sonde_nginx_request_duration_seconds_bucket{instance="a",server="shop",location="/report",status_class="2xx",le="2.5"}', values: 0+60x60}
      - {series: 'sonde_nginx_request_duration_seconds_bucket{instance="a",server="shop",location="/report",status_class="2xx",le="+Inf"}', values: 0+60x60}
    alert_rule_test:
      - {eval_time: 39m, alertname: NginxLatencySpike}
      - eval_time: 41m
        alertname: NginxLatencySpike
        exp_alerts:
          - exp_labels: {severity: info, instance: a, server: shop, location: /}
            exp_annotations:
              summary: The p95 of shop / on a has jumped to over 1 s.
              command: sonde events nginx --slower 1s --since @1560
              manual: /usr/share/doc/sonde/docs/incidents.md#a-spike-came-and-went-hours-ago
      - {eval_time: 50m, alertname: NginxLatencySpike}

  - name: a slow route fires, and its name cannot end the quote in the command
    interval: 1m
    input_series:
      - {series: 'sonde_build_info{instance="a"}', values: 1x200}
      - {series: 'sonde_nginx_route_requests_total{instance="a",server="shop",route="home"}', values: 0+600x20}
      - {series: 'sonde_nginx_route_requests_total{instance="a",server="shop",route="/it''s"}', values: 0+6x20}
      - {series: 'sonde_nginx_route_duration_seconds_bucket{instance="a",server="shop",route="home",le="1.0"}', values: 0+600x20}
      - {series: 'sonde_nginx_route_duration_seconds_bucket{instance="a",server="shop",route="home",le="+Inf"}', values: 0+600x20}
      - {series: 'sonde_nginx_route_duration_seconds_bucket{instance="a",server="shop",route="/it''s",le="1.0"}', values: 0x20}
      - {series: 'sonde_nginx_route_duration_seconds_bucket{instance="a",server="shop",route="/it''s",le="2.5"}', values: 0+6x20}
      - {series: 'sonde_nginx_route_duration_seconds_bucket{instance="a",server="shop",route="/it''s",le="+Inf"}', values: 0+6x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: NginxRouteSlow
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, server: shop, route: /it's}
            exp_annotations:
              summary: The p90 of the route /it's of shop on a is over 1 s.
              command: sonde events nginx --route '/it?s' --slower 1s --since -1h
              manual: /usr/share/doc/sonde/docs/incidents.md#one-page-of-a-php-site-is-slow

  - name: a throttled backend fires, and so does one that repeats a statement
    interval: 1m
    input_series:
      - {series: 'sonde_build_info{instance="a"}', values: 1x200}
      - {series: 'sonde_nginx_backend_requests_total{instance="a",server="shop",location="/",route="cart",link="linked"}', values: 0+60x20}
      - {series: 'sonde_nginx_backend_time_seconds_total{instance="a",server="shop",location="/",route="cart",state="queue"}', values: 0+30x20}
      - {series: 'sonde_nginx_backend_time_seconds_total{instance="a",server="shop",location="/",route="cart",state="cpu"}', values: 0+3x20}
      - {series: 'sonde_nginx_backend_time_seconds_total{instance="a",server="shop",location="/",route="cart",state="backlog"}', values: 0+300x20}
      - {series: 'sonde_nginx_backend_statements_total{instance="a",server="shop",location="/",route="cart",digest="1"}', values: 0+600x20}
      - {series: 'sonde_nginx_backend_statements_total{instance="a",server="shop",location="/",route="cart",digest="unknown"}', values: 0+3600x20}
      - {series: 'sonde_nginx_backend_requests_total{instance="a",server="shop",location="/",route="list",link="linked"}', values: 0+60x20}
      - {series: 'sonde_nginx_backend_time_seconds_total{instance="a",server="shop",location="/",route="list",state="queue"}', values: 0+12x20}
      - {series: 'sonde_nginx_backend_time_seconds_total{instance="a",server="shop",location="/",route="list",state="sql"}', values: 0+30x20}
      - {series: 'sonde_nginx_backend_statements_total{instance="a",server="shop",location="/",route="list",digest="2"}', values: 0+3600x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: BackendWaitsForCpu
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, server: shop, location: /, route: cart}
            exp_annotations:
              summary: Requests to shop cart on a wait 500ms each for a CPU.
              command: sonde events nginx --slower 100ms --since -1h
              manual: /usr/share/doc/sonde/docs/incidents.md#the-application-hits-its-cpu-limit
      - eval_time: 15m
        alertname: BackendRepeatsStatement
        exp_alerts:
          - exp_labels: {severity: info, instance: a, server: shop, location: /, route: list, digest: "2"}
            exp_annotations:
              summary: Each request to shop list on a runs one statement 60 times.
              command: sonde events nginx --route 'list' --since -1h
              manual: /usr/share/doc/sonde/docs/incidents.md#a-page-makes-60-queries

  - name: a backup fires on the disk that it slows down, and not on one that keeps up
    interval: 1m
    input_series:
      - {series: 'sonde_build_info{instance="a"}', values: 1x200}
      - {series: 'sonde_block_io_bytes_total{instance="a",device="sda",layer="physical",op="read",comm="tar"}', values: 0+900000000x20}
      - {series: 'sonde_block_io_bytes_total{instance="a",device="sda",layer="physical",op="read",comm="mariadbd"}', values: 0+100000000x20}
      - {series: 'sonde_block_io_bytes_total{instance="a",device="sdb",layer="physical",op="read",comm="tar"}', values: 0+900000000x20}
      - {series: 'sonde_block_io_duration_seconds_bucket{instance="a",device="sda",layer="physical",le="0.05"}', values: 0+50x20}
      - {series: 'sonde_block_io_duration_seconds_bucket{instance="a",device="sda",layer="physical",le="0.25"}', values: 0+100x20}
      - {series: 'sonde_block_io_duration_seconds_bucket{instance="a",device="sda",layer="physical",le="+Inf"}', values: 0+100x20}
      - {series: 'sonde_block_io_duration_seconds_bucket{instance="a",device="sdb",layer="physical",le="0.05"}', values: 0+100x20}
      - {series: 'sonde_block_io_duration_seconds_bucket{instance="a",device="sdb",layer="physical",le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: BlockDeviceSaturated
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, device: sda, comm: tar}
            exp_annotations:
              summary: "sda on a is slow, and tar causes 90% of its traffic."
              command: sonde events io --top --device sda --since -15m
              manual: /usr/share/doc/sonde/docs/incidents.md#a-backup-saturates-the-disk

  - name: in MySQL, one long lock wait fires, and so does a time-out, but not the short waits of a busy server
    interval: 1m
    input_series:
      - {series: 'sonde_build_info{instance="a"}', values: 1x200}
      - {series: 'sonde_mysql_statement_time_seconds_total{instance="a",digest="1",state="cpu"}', values: 0+1x40}
      - {series: 'sonde_mysql_statement_time_seconds_total{instance="a",digest="2",state="lock"}', values: _x10 20x30}
      - {series: 'sonde_mysql_commands_total{instance="a",side="server",result="1205"}', values: _x30 1x10}
      - {series: 'sonde_mysql_statement_time_seconds_total{instance="b",digest="1",state="cpu"}', values: 0+100x40}
      - {series: 'sonde_mysql_statement_time_seconds_total{instance="b",digest="1",state="lock"}', values: 0+10x40}
    alert_rule_test:
      - eval_time: 11m
        alertname: MysqlLockWaits
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: MySQL statements on a are held up by locks.
              command: sonde events mysql --slower 1s --wide --since -1h
              manual: /usr/share/doc/sonde/docs/incidents.md#an-idle-transaction-holds-a-row-lock
      - {eval_time: 20m, alertname: MysqlLockWaits}
      - eval_time: 31m
        alertname: MysqlLockWaits
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: MySQL statements on a are held up by locks.
              command: sonde events mysql --slower 1s --wide --since -1h
              manual: /usr/share/doc/sonde/docs/incidents.md#an-idle-transaction-holds-a-row-lock

  - name: in PostgreSQL, one long lock wait fires, and so does a time-out, but not the short waits of a busy server
    interval: 1m
    input_series:
      - {series: 'sonde_build_info{instance="a"}', values: 1x200}
      - {series: 'sonde_postgres_statement_time_seconds_total{instance="a",digest="1",state="cpu"}', values: 0+1x40}
      - {series: 'sonde_postgres_statement_time_seconds_total{instance="a",digest="2",state="lock"}', values: _x10 20x30}
      - {series: 'sonde_postgres_commands_total{instance="a",side="server",result="55P03"}', values: _x30 1x10}
      - {series: 'sonde_postgres_statement_time_seconds_total{instance="b",digest="1",state="cpu"}', values: 0+100x40}
      - {series: 'sonde_postgres_statement_time_seconds_total{instance="b",digest="1",state="lock"}', values: 0+10x40}
    alert_rule_test:
      - eval_time: 11m
        alertname: PostgresLockWaits
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: PostgreSQL statements on a are held up by locks.
              command: sonde events postgres --slower 1s --wide --since -1h
              manual: /usr/share/doc/sonde/docs/incidents.md#an-idle-transaction-holds-a-row-lock
      - {eval_time: 20m, alertname: PostgresLockWaits}
      - eval_time: 31m
        alertname: PostgresLockWaits
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: PostgreSQL statements on a are held up by locks.
              command: sonde events postgres --slower 1s --wide --since -1h
              manual: /usr/share/doc/sonde/docs/incidents.md#an-idle-transaction-holds-a-row-lock
