# shellcheck shell=bash disable=SC2154
# Part of ./workloads: the incidents of docs/incidents.md. begin_NAME starts one, and end_NAME puts it right.
# The theme's code looks for the files in /srv/faults.

# Limits are set through whichever version of cgroups has the controller.
need_controller() {
	grep -qw "$1" "$cgroup/cgroup.controllers" && return
	echo "demo: this incident needs the $1 controller; run: echo +$1 >${cgroup%/*}/cgroup.subtree_control"
	return 1
}

# Gives app-1 so many microseconds of CPU in each 100 ms, or "max".
limit_cpu() {
	if [[ -d $work/cpu ]]; then
		echo "${1/max/-1}" >"$work/cpu/app-1/cpu.cfs_quota_us"
	else
		need_controller cpu
		echo +cpu >"$cgroup/cgroup.subtree_control"
		echo "$1 100000" >"$cgroup/docker-$(container_id app-1).scope/cpu.max"
	fi
}

# Has the disk write so many bytes a second, or "max".
limit_disk() {
	local device

	device=$(<"/sys/block/${lower_disk##*/}/dev")
	if [[ -d $work/blkio ]]; then
		echo "$device ${1/max/0}" >"$work/blkio/blkio.throttle.write_bps_device"
	else
		need_controller io
		echo "$device wbps=$1" >"$cgroup/io.max"
	fi
}

# Runs STATEMENTS as USER, and leaves the connection open and idle for close_session.
open_session() {
	coproc session { sql "$1" blog; }
	printf '%s;\nsystem echo ran\n' "$2" >&"${session[1]}"
	read -r _ <&"${session[0]}"
}

close_session() {
	local client=$session_PID

	printf '%s;\nquit\n' "$1" >&"${session[1]}"
	wait "$client"
}

begin_slow_upstream() {
	touch /srv/faults/slow-app-2
}

end_slow_upstream() {
	rm /srv/faults/slow-app-2
}

begin_row_lock() {
	open_session editor 'BEGIN; UPDATE wp_views SET views = 0 WHERE post_id = 1'
}

end_row_lock() {
	close_session COMMIT
}

begin_runaway_query() {
	sql reports blog --execute 'SELECT COUNT(*) FROM wp_visits a JOIN wp_visits b ON a.visitor <> b.visitor' 2>/dev/null &
	job=$!
}

end_runaway_query() {
	sql root --execute 'KILL USER reports'
	wait "$job" || true
}

back_up() {
	tar --create --file /srv/backup/uploads.tar --directory /srv/www/wp-content uploads
	sync /srv/backup/uploads.tar
}

begin_backup() {
	local file

	# Files that nobody has asked for today are not in the cache.
	for file in /srv/www/wp-content/uploads/*; do
		dd if="$file" iflag=nocache count=0 status=none
	done
	limit_disk $((4 << 20))
	start_in backup.service back_up
	job=$!
}

end_backup() {
	limit_disk max
	wait "$job"
}

begin_cpu_limit() {
	limit_cpu 3000
}

end_cpu_limit() {
	limit_cpu max
}

# Replaces one of the theme's files with a copy of this MODE. PHP goes by its time to see that it has changed.
deploy() {
	local file=/srv/www/wp-content/themes/blog/footer.php

	install -m "$1" "$here/wordpress/theme/footer.php" "$file.new"
	touch --reference="$file" --date='1 second' "$file.new"
	mv "$file.new" "$file"
}

begin_permissions() {
	deploy 600
}

end_permissions() {
	deploy 644
}

begin_many_queries() {
	touch /srv/faults/many-queries
}

end_many_queries() {
	rm /srv/faults/many-queries
}

begin_spike() {
	open_session cron 'LOCK TABLES wp_posts WRITE'
}

end_spike() {
	close_session 'UNLOCK TABLES'
}

begin_slow_page() {
	touch /srv/faults/slow-page
}

end_slow_page() {
	rm /srv/faults/slow-page
}
