# Passes each connection on descriptor 3 to port 22 of the address in ARGV.
require "socket"

Thread.report_on_exception = false
server = TCPServer.for_fd(3)
loop do
  Thread.new(server.accept) do |client|
    guest = TCPSocket.new(ARGV[0], 22)
    Thread.new { IO.copy_stream(client, guest).then { guest.close_write } }
    IO.copy_stream(guest, client)
  ensure
    client.close
  end
end
