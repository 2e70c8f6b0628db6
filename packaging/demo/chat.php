<?php
// A WebSocket server for one client at a time. It sends a message each second, and says goodbye after three.
const RFC_6455_GUID = '258EAFA5-E914-47DA-95CA-C5AB0DC85B11';

$server = stream_socket_server('tcp://127.0.0.1:9100');
while ($client = stream_socket_accept($server, -1)) {
    preg_match('/^Sec-WebSocket-Key: (\S+)/mi', stream_get_line($client, 8192, "\r\n\r\n"), $key);
    $accept = base64_encode(sha1(($key[1] ?? '') . RFC_6455_GUID, true));
    fwrite($client, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
        . "Sec-WebSocket-Accept: $accept\r\n\r\n");
    foreach (["\x81\x05hello", "\x81\x05again", "\x88\x00"] as $frame) {
        sleep(1);
        fwrite($client, $frame);
    }
    fclose($client);
}
