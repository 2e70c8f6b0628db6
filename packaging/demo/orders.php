<?php
// The demo's one page. It makes a query for each order, where one for all of them would do.
$db = new mysqli('127.0.0.1', 'shop', '', 'shop');
for ($i = 0; $i < 20; $i++) {
    echo $db->query('SELECT total FROM orders WHERE id = ' . random_int(1, 1000))->fetch_column(), "\n";
}
