# shellcheck shell=sh
# The argument is the number of versions that will remain.
if [ "$1" -eq 0 ]; then
	systemctl disable --now sonde.service >/dev/null 2>&1 || true
fi
