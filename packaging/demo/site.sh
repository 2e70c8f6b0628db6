# shellcheck shell=bash disable=SC2154
# Part of ./workloads: a healthy WordPress site on nginx, two php-fpm containers and MariaDB, with visitors and WebSockets.

# A container with no engine: its own root directory, mount namespace and PID namespace.
nginx_container() {
	local root=$work/container directory

	mkdir -p "$root"/{dev,etc,tmp,usr,var/log/nginx,www/secrets}
	mount --bind -o ro /usr "$root/usr"
	for directory in lib lib64; do
		[[ ! -e /$directory ]] || ln -s "usr/$directory" "$root/$directory"
	done
	touch "$root/dev/null"
	mount --bind /dev/null "$root/dev/null"
	echo nobody:x:65534:65534::/: >"$root/etc/passwd"
	echo nogroup:x:65534: >"$root/etc/group"
	mv "$work/nginx" "$root/"
	cp "$here/nginx.conf" "$root/etc/"
	echo hello >"$root/www/index.html"
	install -m 600 /dev/null "$root/www/secrets/key"
	truncate --size 256K "$root/www/download"
	exec unshare --mount --pid --fork --root "$root" /nginx -c /etc/nginx.conf
}

# The buffer pool is smaller than the orders table of extras.sh, so that a scan has to read the disk.
mariadb_server() {
	local options=(--no-defaults --datadir=/srv/mysql --user=nobody --innodb-log-file-size=16M
		--innodb-buffer-pool-size=8M --innodb-flush-method=O_DIRECT --innodb-use-native-aio=0 --skip-name-resolve
		--log-warnings=0)

	install -d -o nobody /srv/mysql
	mariadb-install-db "${options[@]}" --force --skip-test-db --auth-root-authentication-method=normal
	exec mariadbd "${options[@]}" --bind-address=127.0.0.1 --socket=/srv/mysql/socket --pid-file=/srv/mysql/pid
}

# The client, as USER.
sql() {
	mariadb --no-defaults --host=127.0.0.1 --skip-ssl --batch --skip-column-names --unbuffered --user="$1" "${@:2}"
}

# app-1 listens on port 9001, and app-2 on 9002.
php_server() {
	local number=$1 programs=(/usr/sbin/php-fpm*)

	if [[ -d $work/cpu ]]; then
		mkdir "$work/cpu/app-$number"
		echo 0 >"$work/cpu/app-$number/cgroup.procs"
	fi
	cat >"$work/php$number.conf" <<-CONF
		[global]
		error_log = /dev/null
		[www]
		user = nobody
		group = nogroup
		listen = 127.0.0.1:900$number
		env[APP] = $number
		pm = static
		pm.max_children = 4
	CONF
	exec "${programs[-1]}" --nodaemonize --fpm-config "$work/php$number.conf" \
		-d opcache.revalidate_freq=0 -d opcache.file_update_protection=0 2>/dev/null
}

copy_wordpress() {
	cp -r "$work/wordpress/" /srv/www
	rm -rf /srv/www/wp-config.php /srv/www/wp-content
	mkdir -p /srv/www/wp-content/{themes,uploads} /srv/faults /srv/backup
	head --bytes=20M /dev/zero >/srv/www/wp-content/uploads/launch.mp4
	head --bytes=12M /dev/zero >/srv/www/wp-content/uploads/talk.mp4
	cp "$here/wordpress/wp-config.php" /srv/www
	cp -r "$here/wordpress/theme" /srv/www/wp-content/themes/blog
}

install_wordpress() {
	sql root <<-'SQL'
		CREATE DATABASE blog;
		CREATE USER wordpress, editor, reports, cron;
		GRANT ALL ON blog.* TO wordpress, editor, reports, cron;
		USE blog;
		CREATE TABLE wp_views (post_id INT PRIMARY KEY, views INT) SELECT 1 AS post_id, 0 AS views;
		CREATE TABLE wp_visits (id INT PRIMARY KEY, visitor INT) SELECT seq AS id, seq % 999 AS visitor FROM seq_1_to_100000;
	SQL
	php "$here/wordpress/install.php" >&2
}

get() {
	curl --silent --noproxy '*' --header 'Host: blog.example' "$@"
}

visitor() {
	while :; do
		get --rate 2/s "http://127.0.0.1$1?visit=[1-1000]" || sleep 1
	done
}

chatter() {
	while sleep 0.1; do
		get --header 'Connection: Upgrade' --header 'Upgrade: websocket' --header 'Sec-WebSocket-Version: 13' \
			--header "Sec-WebSocket-Key: $(head --bytes=16 /dev/urandom | base64)" http://127.0.0.1/chat || true
	done
}

start_site() {
	local database page pages=(/ /2020/01/hello-world/ /archive/ /contact/)

	start_in mariadb.service mariadb_server
	database=$!
	copy_wordpress
	await "$database" sql root --execute 'SELECT 1'
	install_wordpress
	start_container app-1 wordpress:demo php_server 1
	start_container app-2 wordpress:demo php_server 2
	start_in chat.service exec php "$here/chat.php"
	start_container web nginx:demo nginx_container
	await $! get --fail http://127.0.0.1/
	# Each page twice, so that both servers have compiled it.
	for page in "${pages[@]}"; do
		await $! get --fail "http://127.0.0.1$page?visit=[1-2]"
	done
	sync --file-system /srv
	for page in "${pages[@]}"; do
		start_in load.service visitor "$page"
		sleep 0.12 # or they would all come at once
	done
	start_in load.service chatter
}
