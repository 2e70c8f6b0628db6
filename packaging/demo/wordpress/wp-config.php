<?php
// The demo's WordPress. Its database can be reached only from the demo's own network namespace.
define('DB_NAME', 'blog');
define('DB_USER', 'wordpress');
define('DB_PASSWORD', '');
define('DB_HOST', '127.0.0.1');
define('WP_HOME', 'http://blog.example');
define('WP_SITEURL', WP_HOME);
define('WP_DEFAULT_THEME', 'blog');
define('DISABLE_WP_CRON', true);
define('WP_HTTP_BLOCK_EXTERNAL', true);
$table_prefix = 'wp_';

function wp_mail()
{
}

require_once ABSPATH . 'wp-settings.php';
