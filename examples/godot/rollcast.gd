# Drives every node in the group "agents" from one message a physics frame. For Godot 4.
# This sample has not been run. Each agent needs observe() -> Array and apply(action).
extends Node

@export var url := "ws://127.0.0.1:8000/act"
@export var policy := "cartpole"

var _socket := WebSocketPeer.new()
var _waiting: Array[Node] = []


func _ready() -> void:
	_socket.inbound_buffer_size = 1 << 22
	_socket.outbound_buffer_size = 1 << 22
	_socket.connect_to_url(url)


func _physics_process(_delta: float) -> void:
	_socket.poll()
	if _socket.get_ready_state() != WebSocketPeer.STATE_OPEN:
		return
	while _socket.get_available_packet_count() > 0:
		_apply(JSON.parse_string(_socket.get_packet().get_string_from_utf8()))
	if _waiting.is_empty():
		_ask(get_tree().get_nodes_in_group("agents"))


func _ask(agents: Array[Node]) -> void:
	if agents.is_empty():
		return
	_waiting = agents
	_socket.send_text(JSON.stringify({
		"policy": policy,
		"agent_ids": agents.map(func(agent): return agent.get_instance_id()),
		"observations": agents.map(func(agent): return agent.observe()),
	}))


func _apply(response: Dictionary) -> void:
	if response.has("error"):
		push_error(response.error.message)
	else:
		for row in _waiting.size():
			if is_instance_valid(_waiting[row]):
				_waiting[row].apply(response.actions[row])
	_waiting = []
