# shellcheck shell=sh
# On a first install, the distribution's presets decide whether the service is enabled.
if [ "$1" -eq 1 ]; then
	systemctl --no-reload preset sonde.service >/dev/null 2>&1 || true
fi
systemctl daemon-reload >/dev/null 2>&1 || true
