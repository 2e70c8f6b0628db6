# bash completion for sonde. Sets, options and settings come from the program's own output.

_sonde_offer() {
	mapfile -t COMPREPLY < <(compgen "$@" -- "$cur")
}

_sonde_options() {
	"$1" "$2" --help 2>/dev/null | grep -oE '^  (-[-a-zA-Z]+,? )+' | tr -d ,
}

# Whether the help shows a value after this option.
_sonde_takes_value() {
	[[ $3 == -* ]] && "$1" "$2" --help 2>/dev/null | grep -qE -- "^  (\S+, )*$3(, \S+)* [A-Z]{2}"
}

# Completes the last name in a list such as opens,io.
_sonde_sets() {
	local before=${cur%"${cur##*,}"} name names=

	for name in $("$1" --help | awk '/^Probe sets/ { on = 1; next } !NF { on = 0 } on { print $1 }'); do
		[[ ,$before == *,$name,* ]] || names+=" $before$name"
	done
	_sonde_offer -W "$names"
}

_sonde_settings() {
	"$1" check -c /dev/null 2>/dev/null | awk -F '[][ ]' '/^\[/ { section = $2 } $2 == "=" { print section "." $1 "=" }'
}

_sonde() {
	local cur prev words cword
	_init_completion -n = || return

	if ((cword == 1)); then
		_sonde_offer -W 'run check doctor trace events top --help --version'
		return
	fi

	case $prev in
	-c | --config) _filedir ;;
	--cgroup) _filedir -d ;;
	--since | --until) _sonde_offer -W 'now today yesterday -15m -1h' ;;
	-p | --pid) _pids ;;
	-u | --uid) _sonde_offer -u ;;
	--unit) _sonde_offer -W "$(systemctl list-units --plain --no-legend --type service,scope 2>/dev/null | cut -d ' ' -f 1)" ;;
	--device) _sonde_offer -W "$(lsblk --noheadings --output KNAME 2>/dev/null)" ;;
	--error) _sonde_offer -W 'EACCES EDQUOT EIO EMFILE ENFILE ENOENT ENOSPC EPERM EROFS' ;;
	-o)
		_sonde_offer -W "$(_sonde_settings "$1")"
		compopt -o nospace 2>/dev/null
		;;
	*)
		if _sonde_takes_value "$1" "${words[1]}" "$prev"; then
			COMPREPLY=()
		elif [[ ${words[1]} == @(trace|events) && $cword == 2 && $cur != -* ]]; then
			_sonde_sets "$1"
		elif [[ ${words[1]} == top && $cword == 2 && $cur != -* && $cur != *,* ]]; then
			_sonde_sets "$1"
		elif [[ $cur == -* || ${words[1]} != trace ]]; then
			_sonde_offer -W "$(_sonde_options "$1" "${words[1]}")"
		fi
		;;
	esac
}

complete -F _sonde sonde
