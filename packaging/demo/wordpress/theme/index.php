<?php
// Every page of the demo's blog. Three of the incidents are in this code, each while its file is in /srv/faults.
$has_fault = fn($name) => file_exists("/srv/faults/$name");

// This server's DNS resolver is slow, say.
if ($has_fault('slow-app-' . getenv('APP'))) {
    usleep(600_000);
}
// The form asks a spam filter elsewhere, and waits until that times out.
if (is_page('contact') && $has_fault('slow-page')) {
    sleep(3);
}
if (is_single()) {
    $wpdb->query($wpdb->prepare('UPDATE wp_views SET views = views + 1 WHERE post_id = %d', get_the_ID()));
}
while (have_posts()) {
    the_post();
    the_title('<h2>', "</h2>\n");
}
// Given only their ids, WordPress fetches the posts one by one. With the page's own row, that makes 60.
if (is_page('archive')) {
    foreach (get_posts(['numberposts' => 59, 'fields' => $has_fault('many-queries') ? 'ids' : 'all']) as $entry) {
        echo '<p>', esc_html(get_post($entry)->post_title), "</p>\n";
    }
}
require __DIR__ . '/footer.php';
