"""Debian's WordPress on php-fpm and MariaDB, behind an nginx with one location for PHP."""

import contextlib
import glob
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness import debs, mysql
from harness.nginx import Nginx
from harness.util import command, wait_until

HOST = "wordpress.example"
PASSWORD = "admin-secret"
POST = "/2020/01/hello-world/"

SETTINGS = """<?php
define('DB_NAME', '{database}');
define('DB_USER', '{user}');
define('DB_PASSWORD', '{password}');
define('DB_HOST', 'localhost:{socket}');
define('WP_HOME', 'http://{host}');
define('WP_SITEURL', WP_HOME);
define('DISABLE_WP_CRON', true);
$table_prefix = 'wp_';
// No mail and no requests of its own.
function wp_mail() {{}}
$wp_filter['pre_http_request'][10][] = ['function' => fn() => new WP_Error('off'), 'accepted_args' => 0];
require_once ABSPATH . 'wp-settings.php';
"""
INSTALL = f"""
define('WP_INSTALLING', true);
$_SERVER['HTTP_HOST'] = '{HOST}';
require 'wp-load.php';
require 'wp-admin/includes/upgrade.php';
wp_install('Test', 'admin', 'admin@{HOST}', false, '', '{PASSWORD}');
wp_update_post(['ID' => 1, 'post_date' => '2020-01-15 12:00:00']);
$wp_rewrite->set_permalink_structure('/%year%/%monthnum%/%postname%/');
flush_rewrite_rules(false);
"""
POOL = """
[global]
error_log = {dir}/php.log
[www]
listen = {dir}/php.sock
pm = static
pm.max_children = 2
"""
SERVER = r"""
upstream php {{ server unix:{dir}/php.sock; }}
server {{
    listen 127.0.0.1:PORT;
    server_name {host};
    root {dir}/www;
    index index.php;
    location / {{ try_files $uri $uri/ /index.php?$args; }}
    location ~ \.php$ {{
        include /etc/nginx/fastcgi.conf;
        fastcgi_pass php;
    }}
}}
"""


class WordPress(contextlib.ExitStack):
    """Installed, with one post at POST. `nginx`, `database` and php-fpm all run in `cgroup`."""

    def __init__(self, cgroup):
        super().__init__()
        with contextlib.ExitStack() as stack:
            self.dir = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sonde-wordpress-")))
            self.database = stack.enter_context(mysql.Server("mariadb", cgroup))
            self._install()
            (self.dir / "pool.conf").write_text(POOL.format(dir=self.dir))
            program = max(glob.glob("/usr/sbin/php-fpm*"))
            php = cgroup.popen([program, "-F", "-R", "-y", self.dir / "pool.conf"], stderr=subprocess.DEVNULL)
            stack.callback(php.wait)
            stack.callback(php.terminate)
            wait_until((self.dir / "php.sock").exists, "php-fpm to listen")
            self.nginx = stack.enter_context(Nginx(cgroup, http=SERVER.format(dir=self.dir, host=HOST)))
            self.push(stack.pop_all())

    def _install(self):
        files = debs.unpack("bookworm", "wordpress", "wordpress-theme-twentytwentythree")
        www = shutil.copytree(files / "usr/share/wordpress", self.dir / "www", symlinks=True)
        account = {"database": mysql.DATABASE, "user": mysql.USER, "password": mysql.PASSWORD}
        (www / "wp-config.php").write_text(SETTINGS.format(socket=self.database.socket, host=HOST, **account))
        command("php", "-r", INSTALL, cwd=www)

    def get(self, uri):
        return self.nginx.get(uri, host=HOST)

    def log_in(self):
        form = f"log=admin&pwd={PASSWORD}"
        head = f"POST /wp-login.php HTTP/1.1\r\nHost: {HOST}\r\nConnection: close\r\n"
        head += f"Content-Type: application/x-www-form-urlencoded\r\nContent-Length: {len(form)}\r\n"
        return self.nginx.exchange(f"{head}\r\n{form}".encode())
