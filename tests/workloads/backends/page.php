<?php
// Runs ?count= statements, each with the request's own mark for a name. The other parameters stage faults.
$mark = $_GET['mark'];
$host = (getenv('DB_PERSISTENT') ? 'p:' : '') . getenv('DB_HOST');
$db = mysqli_init();
$flags = getenv('DB_TLS') ? MYSQLI_CLIENT_SSL | MYSQLI_CLIENT_SSL_DONT_VERIFY_SERVER_CERT : 0;
$db->real_connect($host, 'tester', 'login-secret', 'shop', (int)getenv('DB_PORT'), getenv('DB_SOCKET'), $flags);

for ($i = 0; $i < ($_GET['count'] ?? 0); $i++) {
    if ($i % 3 == 2) {
        $statement = $db->prepare("SELECT ? AS $mark");
        $statement->execute([$i]);
        $statement->close();
    } else {
        $db->query("SELECT $i AS $mark");
    }
    if ($i == 0 && isset($_GET['flush'])) {
        echo str_repeat(' ', 20000);
        flush();
    }
}
for ($i = 0; $i < ($_GET['repeat'] ?? 0); $i++) {
    $db->query("SELECT SLEEP(0.005) AS $mark");
}
if (isset($_GET['update'])) {
    $db->query("UPDATE stock AS $mark SET k = k + 1 WHERE n = 1");
}
for ($i = 0; $i < ($_GET['spin'] ?? 0); $i++) {
    sha1($mark);
}
usleep((int)($_GET['sleep'] ?? 0) * 1000);
if (($_GET['die'] ?? 0) == getmypid()) {
    posix_kill(getmypid(), 9);
}
echo getmypid();
if (isset($_GET['after'])) {
    fastcgi_finish_request();
    $db->query("SELECT 1 AS after_$mark");
}
