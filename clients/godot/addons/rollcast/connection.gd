## A WebSocket to /act that opens again whenever it ends, and never blocks.

signal opened
## The socket has broken, or could not be opened. Another attempt follows.
signal broke(reason: String)
## An attempt failed for a reason that will not pass by itself, such as a wrong token.
signal refused(message: String)

const Backoff := preload("backoff.gd")
const Probe := preload("probe.gd")

const PROTOCOL := "rollcast.v1.protobuf"
const MAX_SEND_BYTES := 1 << 30  # Only a limit: nothing is allocated. The server's is lower.

## One address, or several with commas between them.
var address: String
var token: String
var ca_certificate: X509Certificate
var timeout: float
var receive_buffer_bytes: int
## A browser cannot set a header, so a web export offers the token as a subprotocol.
var can_set_headers := not OS.has_feature("web")
var is_open := false

var _socket: WebSocketPeer
var _probe: Probe
var _url: String
var _turn := 0
var _since := 0  # When the attempt or the probe began, or the socket opened.
var _backoff := Backoff.new()
var _has_worked := false


## Takes the next step of connecting, or reads and writes what the socket can at once.
func poll() -> void:
	if _probe:
		_poll_probe()
	elif not _socket and not _backoff.is_waiting():
		_connect()
	if _socket:
		_poll_socket()


func has_message() -> bool:
	return is_open and _socket.get_available_packet_count() > 0


func take_message() -> PackedByteArray:
	return _socket.get_packet()


## If this fails, the next poll reports the break.
func send(message: PackedByteArray) -> void:
	if _socket.send(message) != OK:
		_socket.close(-1)


## Notes that the server has answered, so the next reconnection need not wait long.
func mark_working() -> void:
	_has_worked = true
	_backoff.succeed()


## Closes the socket and goes on to the next address: at once after a hand-over, unless the server
## turned this stream away as soon as it opened.
func reconnect(is_hand_over := false) -> void:
	if is_open and _msec_passed() > Backoff.MAX_MSEC:
		mark_working()
	if not (is_hand_over and _has_worked):
		_backoff.fail()
	if _socket:
		_socket.close()
	_socket = null
	_probe = null
	_has_worked = false
	is_open = false
	_turn += 1


func _connect() -> void:
	var addresses := address.split(",")
	var chosen := addresses[_turn % addresses.size()].strip_edges()
	_url = chosen.trim_suffix("/").trim_suffix("/act") + "/act"
	_since = Time.get_ticks_msec()
	_socket = WebSocketPeer.new()
	_socket.inbound_buffer_size = receive_buffer_bytes
	_socket.outbound_buffer_size = MAX_SEND_BYTES
	if can_set_headers or token.is_empty():
		_socket.supported_protocols = [PROTOCOL]
		_socket.handshake_headers = _headers()
	else:
		_socket.supported_protocols = [PROTOCOL, "bearer", token.strip_edges()]
	var has_scheme := _url.begins_with("ws://") or _url.begins_with("wss://")
	if not has_scheme or _socket.connect_to_url(_url, _tls()) == ERR_INVALID_PARAMETER:
		reconnect()
		refused.emit('The address must be ws://host:port or wss://host:port, but is "%s".' % chosen)


func _poll_socket() -> void:
	_socket.poll()
	var state := _socket.get_ready_state()
	if state == WebSocketPeer.STATE_OPEN:
		if not is_open:
			is_open = true
			_since = Time.get_ticks_msec()
			opened.emit()
	elif is_open:
		_break("The connection to %s has closed." % _url)
	elif state != WebSocketPeer.STATE_CONNECTING:
		_socket = null
		_probe = Probe.new(_url, _headers(), _tls())
		_since = Time.get_ticks_msec()
	elif _msec_passed() > timeout * 1000:
		_break("%s did not answer within %s seconds." % [_url, timeout])


func _poll_probe() -> void:
	var probe := _probe
	probe.poll()
	if not probe.is_done and _msec_passed() <= timeout * 1000:
		return
	if probe.status == HTTPClient.RESPONSE_UNAUTHORIZED:
		_refuse("The token for %s is %s." % [_url, "wrong" if token else "missing"])
	elif probe.status in [HTTPClient.RESPONSE_FORBIDDEN, HTTPClient.RESPONSE_NOT_FOUND]:
		_refuse("%s answered with HTTP status %d. %s" % [_url, probe.status, probe.detail()])
	elif probe.has_tls_error:  # A server that stops in mid-handshake looks the same, so it may pass.
		_break("TLS failed with %s. Is its certificate trusted (ca_certificate)?" % _url)
	elif probe.status == HTTPClient.RESPONSE_OK:
		_break("%s opens no WebSocket. Is it at --max-streams, or behind a proxy?" % _url)
	else:
		_break("Cannot connect to %s. Does a server have its HTTP port there?" % _url)


func _break(reason: String) -> void:
	reconnect()
	broke.emit(reason)


func _refuse(message: String) -> void:
	reconnect()
	refused.emit(message.strip_edges())


func _headers() -> PackedStringArray:
	return PackedStringArray(["Authorization: Bearer " + token.strip_edges()] if token else [])


func _tls() -> TLSOptions:
	return TLSOptions.client(ca_certificate) if _url.begins_with("wss://") else null


func _msec_passed() -> int:
	return Time.get_ticks_msec() - _since
