# fibers PORT: sessions on Crystal's fibers, which switch inside SSL_read. Prints the size of each reply.
require "openssl"
require "socket"

def send(io, sequence, payload)
  io.write((String.new(Bytes[payload.bytesize, 0, 0, sequence]) + payload).to_slice)
  io.flush
end

def session(first)
  reply = Bytes.new(512)
  hello = "\x01\x8a\0\0\0\0\0\x01\x2d" + "\0" * 23
  socket = TCPSocket.new("127.0.0.1", ARGV[0].to_i)
  socket.read(reply)
  send(socket, 1, hello)
  tls = OpenSSL::SSL::Socket::Client.new(socket, OpenSSL::SSL::Context::Client.insecure)
  send(tls, 2, hello + "open\0\0")
  tls.read(reply)
  (first...first + 50).map do |length|
    send(tls, 0, "\x03SELECT REPEAT('x', #{length}) AS x, SLEEP(0.001)")
    tls.read(reply)
  end
end

results = (0...4).map do |n|
  Channel(Array(Int32)).new.tap { |channel| spawn { channel.send(session(n * 50)) } }
end
results.each { |channel| puts channel.receive.join("\n") }
