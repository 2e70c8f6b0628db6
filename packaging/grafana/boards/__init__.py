"""The source of the dashboards. generate.py, beside this package, writes their files."""
