<?php
// Installs the demo's WordPress, with 60 posts and two pages.
define('WP_INSTALLING', true);
$_SERVER['HTTP_HOST'] = 'blog.example';
// Nothing answers yet when WordPress tries its own address.
$wp_filter['pre_http_request'][10][] = ['function' => fn() => new WP_Error('off'), 'accepted_args' => 0];
require '/srv/www/wp-load.php';
require '/srv/www/wp-admin/includes/upgrade.php';

wp_install('Blog', 'admin', 'admin@blog.example', false, '', wp_generate_password());
wp_update_post(['ID' => 1, 'post_date' => '2020-01-15 12:00:00']);
$wpdb->query('BEGIN');
for ($number = 2; $number <= 60; $number++) {
    wp_insert_post(['post_title' => "Post $number", 'post_status' => 'publish']);
}
foreach (['Archive', 'Contact'] as $title) {
    wp_insert_post(['post_title' => $title, 'post_type' => 'page', 'post_status' => 'publish']);
}
$wpdb->query('COMMIT');
$wp_rewrite->set_permalink_structure('/%year%/%monthnum%/%postname%/');
flush_rewrite_rules(false);
