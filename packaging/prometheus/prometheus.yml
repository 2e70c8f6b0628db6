# A Prometheus configuration that scrapes sonde and loads its alerts. It suits 2.42 and later.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # The alerts expect this job name.
  - job_name: sonde
    static_configs:
      - targets: ["127.0.0.1:19435"]

    # Prometheus would store each of OpenMetrics' _created lines as one more series. With created_lines = no
    # in its [metrics], sonde does not send them.
    metric_relabel_configs:
      - source_labels: [__name__]
        regex: .+_created
        action: drop

    # For native histograms, start Prometheus with --enable-feature=native-histograms (up to 3.7)
    # or set the first line below (3.8 on). The second keeps the classic buckets as well, for queries
    # of your own on _bucket series; before 3.0 its name is scrape_classic_histograms.
    #scrape_native_histograms: true
    #always_scrape_classic_histograms: true

    # If sonde has tls_certificate_file and basic_auth_file set:
    #scheme: https
    #tls_config:
    #  ca_file: /etc/prometheus/sonde-ca.pem
    #basic_auth:
    #  username: prometheus
    #  password_file: /etc/prometheus/sonde-password
