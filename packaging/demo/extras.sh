# shellcheck shell=bash disable=SC2154
# Part of ./workloads: a shop with PostgreSQL, disk writers and a little of every failure, so that each panel has something to show.

postgres_server() {
	local programs=("$work"/postgres/usr/lib/postgresql/*/bin/postgres)
	local as_nobody=(setpriv --reuid=nobody --regid=nogroup --clear-groups)

	install -d -o nobody /srv/postgres
	cd /srv/postgres || return
	"${as_nobody[@]}" "${programs[0]%/*}/initdb" --username=shop --auth=trust --locale=C --no-sync .
	exec "${as_nobody[@]}" "${programs[0]}" -D . --listen_addresses=127.0.0.1 --unix_socket_directories= \
		--shared_buffers=8MB --dynamic_shared_memory_type=mmap --jit=off --log_min_messages=fatal
}

pg() {
	psql --no-psqlrc --quiet "host=127.0.0.1 user=shop dbname=postgres" "$@"
}

# Waits for SECONDS, or for good once the extras have ended.
pause() {
	sleep "$1"
	[[ ! -e $work/extras-ended ]] || sleep infinity
}

end_extras() {
	touch "$work/extras-ended"
}

disk_writer() {
	while pause 1; do
		dd if=/dev/zero of=/srv/archive bs=256K count=$((1 + RANDOM % 8)) conv=fsync status=none
		date >>/srv/backup.log
	done
}

upload_writer() {
	while pause 1; do
		head --bytes=64K /dev/zero >/srv/upload
		sync /srv/upload
	done
}

web_load() {
	local rare=(download missing secrets/key broken) turn=0

	while pause 0.2; do
		curl --silent --noproxy '*' --parallel --parallel-immediate \
			"http://127.0.0.1/?page=[1-$((2 + RANDOM % 8))]" \
			"http://127.0.0.1/api/items/[1-$((1 + RANDOM % 6))]" \
			"http://127.0.0.1/catalog" "http://127.0.0.1/${rare[turn++ % 4]}" 2>/dev/null || true
	done
}

# Feeds statements to the client that the rest of the line runs.
database_load() {
	local turn=0

	while pause 0.1; do
		echo "SELECT * FROM orders WHERE id = $RANDOM;"
		echo "BEGIN; UPDATE orders SET total = total + 1 WHERE id = $RANDOM; COMMIT;"
		case $((turn++ % 20)) in
		0) echo "SELECT COUNT(*) FROM orders WHERE note LIKE '%refund $RANDOM%';" ;;
		5) echo "INSERT INTO orders (id) VALUES (1);" ;;
		10) echo "SELECT * FROM invoices WHERE id = $RANDOM;" ;;
		15) "$@" <<<'SELECT 1;' >/dev/null 2>&1 || true ;; # a new login
		esac
	done | "$@" 2>/dev/null
}

start_extras() {
	start_in postgresql.service postgres_server
	sql root <<-'SQL'
		CREATE DATABASE shop;
		CREATE USER shop;
		GRANT ALL ON shop.* TO shop;
		USE shop;
		CREATE TABLE orders (id INT PRIMARY KEY, total INT, note VARCHAR(400));
		INSERT INTO orders SELECT seq, seq % 100, REPEAT('x', 400) FROM seq_1_to_32768;
	SQL
	await $! pg --command 'SELECT 1'
	pg --file - <<-'SQL'
		CREATE TABLE orders (id int PRIMARY KEY, total int, note text);
		INSERT INTO orders SELECT n, n % 100, 'x' FROM generate_series(1, 32768) AS n;
	SQL
	start_in backup.service disk_writer
	start_container uploads busybox:demo upload_writer
	start_in load.service web_load
	start_in load.service database_load sql shop --force shop
	start_in load.service database_load pg
}
