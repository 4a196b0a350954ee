## Asks over HTTP why a WebSocket did not open. WebSocketPeer keeps the refusal to itself.

const MAX_BODY_BYTES := 4096

var is_done := false
## The HTTP status, or 0 if there was no answer.
var status := 0
## Whether the server's certificate, or TLS itself, was the cause.
var has_tls_error := false

var _client := HTTPClient.new()
var _path: String
var _headers: PackedStringArray
var _body := PackedByteArray()
var _has_asked := false


func _init(url: String, headers: PackedStringArray, tls: TLSOptions) -> void:
	var authority := url.get_slice("/", 2)
	var port := authority.get_slice("]", authority.count("]")).get_slice(":", 1)
	if not authority.ends_with(":" + port):
		port = ""
	var host := authority.trim_suffix(":" + port).trim_prefix("[").trim_suffix("]")
	_path = "/" + url.split("/", true, 3)[3]
	_headers = headers
	is_done = _client.connect_to_host(host, port.to_int() if port else -1, tls) != OK


func poll() -> void:
	if is_done:
		return
	_client.poll()
	if _client.has_response():
		status = _client.get_response_code()
	match _client.get_status():
		HTTPClient.STATUS_RESOLVING, HTTPClient.STATUS_CONNECTING, HTTPClient.STATUS_REQUESTING:
			pass
		HTTPClient.STATUS_CONNECTED:
			is_done = _has_asked or _client.request(HTTPClient.METHOD_GET, _path, _headers) != OK
			_has_asked = true
		HTTPClient.STATUS_BODY:
			_body.append_array(_client.read_response_body_chunk())
			is_done = (
				_body.size() > MAX_BODY_BYTES or _client.get_status() != HTTPClient.STATUS_BODY
			)
		var other:
			has_tls_error = other == HTTPClient.STATUS_TLS_HANDSHAKE_ERROR
			is_done = true


## The server's own words for a refusal, if it sent any.
func detail() -> String:
	var json := JSON.new()
	if json.parse(_body.get_string_from_utf8()) == OK and json.data is Dictionary:
		return str(json.data.get("detail", ""))
	return ""
