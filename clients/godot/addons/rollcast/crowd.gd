class_name RollcastCrowd
extends Node
## The agents of one policy, whose actions come from a Rollcast server.
##
## [method spawn] an agent, [method submit] its observation whenever it decides, and read
## [method action] or listen to [signal answered]. The node sends one message for all agents at the
## end of each physics frame, and never waits for the network.

## An action has come, for the observation that was submitted in [param tick].
signal answered(id: int, action: Variant, tick: int)
## An observation or a mask was bad, so it gets no action. It is logged if nobody listens.
signal invalid(id: int, tick: int, message: String)
## These agents' memory went with their server, so they start a new episode.
## It is logged if nobody listens.
signal memory_lost(ids: PackedInt64Array)
## An operator forced these agents onto another version, which cleared their memory.
## It comes before their actions, and is logged if nobody listens.
signal moved(ids: PackedInt64Array)
## A call, the token or a whole request was refused. It is logged if nobody listens.
signal failed(message: String)
## [member info] has come, or is of a new version.
signal described
## A socket has opened, which it also does after each hand-over.
signal connected
## The server cannot be reached, and the node keeps trying. It is logged if nobody listens.
signal disconnected(reason: String)

enum Mode { DEFAULT, GREEDY, SAMPLE }
enum KeepState { AUTO, ON, OFF }

const Agent := preload("agent.gd")
const Decision := preload("decision.gd")
const PolicyInfo := preload("policy_info.gd")
const Session := preload("session.gd")

# A server sums rewards as float32, and would refuse one that overflows each time it was sent again.
const MAX_REWARD := 1e30

## The server's HTTP port, as ws:// or wss://. Several, with commas between, are tried in turn.
@export var address := "ws://127.0.0.1:8000"
## A name, name@alias or name@version. It cannot change once the server has described it.
@export var policy := "":
	set(value):
		if info and value != policy:
			_fail('The policy is "%s" already. Make another crowd for "%s".' % [policy, value])
		else:
			policy = value
## Whether actions are the most likely ones, or sampled. DEFAULT is the policy's own choice.
@export var mode := Mode.DEFAULT
## Whether answers bring the agents' memory, so that it outlives a killed server.
## AUTO asks for it while that is at most 256 KiB per message.
@export var keep_state := KeepState.AUTO
## Turn this off to call [method poll] yourself.
@export var auto_poll := true

@export_group("Connection")
## The server's token. One that is set in the inspector is saved in the scene.
@export var token := ""
## A CA certificate to trust for wss://, in place of the system's. A web export ignores it.
@export var ca_certificate: X509Certificate
## How long a silent server is given. If reconnecting would lose memory, it gets 30 seconds.
@export_range(0.1, 30.0, 0.1, "or_greater", "suffix:s") var timeout := 5.0
## The largest message that can be received. A hand-over is one, with all agents' memory.
@export_range(1, 512, 1, "suffix:MiB") var receive_buffer_mib := 16

## The action of an agent that is late or has had no answer. With null, it keeps its last action.
var fallback: Variant = null
## The current tick. Each [method poll] ends one.
var tick := 0
## How many decisions had no answer by the poll after their own.
var late := 0
## The policy's shapes and types, or null before [signal described].
var info: PolicyInfo:
	get:
		return _session.info

var _session := Session.new()
var _random := RandomNumberGenerator.new()
var _late_agents: Array[Agent] = []
# Signals wait here, so that a listener may call any method and a paused game misses none.
var _events: Array[Callable] = []
var _is_delivering := false
var _has_reported_tree := false


func _init() -> void:
	process_physics_priority = 1000  # After the game's nodes have submitted.
	_session.answered.connect(
		func(decision: Decision, value: Variant) -> void:
			_events.append(_emit_answer.bind(decision, value))
	)
	_session.rejected.connect(
		func(decision: Decision, message: String) -> void:
			_events.append(_emit_invalid.bind(decision, message))
	)
	_session.memory_lost.connect(
		func(agents: Array[Agent]) -> void: _events.append(_emit_memory_lost.bind(agents))
	)
	_session.moved.connect(
		func(agents: Array[Agent]) -> void: _events.append(_emit_moved.bind(agents))
	)
	_session.disconnected.connect(
		func(reason: String) -> void: _events.append(_emit_disconnected.bind(reason))
	)
	_session.failed.connect(func(message: String) -> void: _events.append(_fail.bind(message)))
	_session.described.connect(func() -> void: _events.append(described.emit))
	_session.connected.connect(func() -> void: _events.append(connected.emit))


func _enter_tree() -> void:
	get_tree().physics_frame.connect(_on_physics_frame)


func _exit_tree() -> void:
	get_tree().physics_frame.disconnect(_on_physics_frame)


func _physics_process(_delta: float) -> void:
	if auto_poll:
		poll()


## Adds an agent. With the same id and seed, it samples the same actions in every run.
func spawn(id: int, random_seed: Variant = null) -> Error:
	if has_agent(id):
		_fail("Agent %d has spawned already." % id)
		return ERR_ALREADY_EXISTS
	if random_seed == null:
		random_seed = _random.randi() << 31 ^ _random.randi()
	elif not random_seed is int:
		_fail("Agent %d's seed must be an int, but is %s." % [id, var_to_str(random_seed)])
		return ERR_INVALID_PARAMETER
	_session.agents[id] = Agent.new(id, random_seed)
	return OK


## Makes the agent's next observation begin an episode, and drops one that has not been sent.
func reset(id: int) -> Error:
	var agent := _find(id)
	if not agent:
		return ERR_DOES_NOT_EXIST
	agent.episode += 1
	_session.queued.erase(agent)
	return OK


## Removes an agent. No signal about it follows.
func leave(id: int) -> Error:
	var agent := _find(id)
	if not agent:
		return ERR_DOES_NOT_EXIST
	_session.remove(agent)
	return OK


## Adds to the reward for the agent's last action, which goes with its next [method submit] or its
## [method leave]. Between [method reset] and the next submission, it counts for the old episode.
func add_reward(id: int, reward: float) -> Error:
	var agent := _find(id)
	if not agent:
		return ERR_DOES_NOT_EXIST
	if is_nan(reward) or absf(reward) > MAX_REWARD:
		_fail("Agent %d's reward must be finite and at most 1e30 in size, but is %s." % [id, reward])
		return ERR_INVALID_PARAMETER
	agent.new_reward += reward
	_session.has_rewards = true
	return OK


## Copies an observation and queues it, in place of any of this agent's that has not been sent.
## It is flat numbers or vectors, an [Image], a [String], or a [Dictionary] of those by name.
## [param mask] is true or 1 for each action that is allowed.
func submit(id: int, observation: Variant, mask: Variant = null) -> Error:
	var agent := _find(id)
	if not agent:
		return ERR_DOES_NOT_EXIST
	if _session.queued.has(agent):
		_count_if_late(_session.queued[agent])
		_check_tree()
	_session.queued[agent] = Decision.new(agent, tick, observation, mask)
	agent.due_reward += agent.new_reward
	agent.new_reward = 0.0
	return OK


## The agent's newest action, or the [member fallback]. With neither, it is null.
## An action is a number, or a flat packed array of floats or integers.
func action(id: int) -> Variant:
	var agent := _find(id)
	if not agent:
		return null
	if agent.action == null or (agent.is_late and fallback != null):
		return fallback
	return agent.action


## The policy version of the agent's newest answer. It is empty until it has had one.
func version(id: int) -> String:
	var agent := _find(id)
	return agent.version if agent else ""


func has_agent(id: int) -> bool:
	return _session.agents.has(id)


## Whether the last poll found the agent waiting for a decision of an earlier tick.
func is_late(id: int) -> bool:
	var agent := _find(id)
	return agent != null and agent.is_late


## Delivers the answers that have come, sends what is queued, and ends the tick. It never blocks.
func poll() -> void:
	if _is_delivering:
		push_error("Rollcast: poll() cannot be called from one of its own signals.")
		return
	_receive()
	_deliver()
	_mark_late()
	_session.send()
	tick += 1


## This comes before any node's _physics_process, so they see the answers a frame sooner. It also
## comes while the game is paused, and a server that hands over does not wait long.
func _on_physics_frame() -> void:
	_receive()
	if auto_poll and can_process():
		_deliver()


func _receive() -> void:
	_session.policy = policy
	_session.mode = mode
	_session.keep_state = keep_state as Session.KeepState
	var connection := _session.connection
	connection.address = address
	connection.token = token
	connection.ca_certificate = ca_certificate
	connection.timeout = timeout
	connection.receive_buffer_bytes = receive_buffer_mib << 20
	_session.receive()


func _deliver() -> void:
	var events := _events
	_events = []
	_is_delivering = true
	for event in events:
		event.call()
	_is_delivering = false


func _mark_late() -> void:
	for agent in _late_agents:
		agent.is_late = false
	_late_agents.clear()
	for decision in _session.waiting():
		if decision.tick < tick and not decision.agent.has_left:
			_count_if_late(decision)
			decision.agent.is_late = true
			_late_agents.append(decision.agent)


func _count_if_late(decision: Decision) -> void:
	if decision.tick < tick and not decision.was_late:
		decision.was_late = true
		late += 1


func _check_tree() -> void:
	if auto_poll and tick == 0 and not is_inside_tree() and not _has_reported_tree:
		_has_reported_tree = true
		_fail("The crowd sends nothing until it is in the scene tree. Call add_child.")


func _find(id: int) -> Agent:
	if not has_agent(id):
		_fail("There is no agent %d. Spawn it first." % id)
	return _session.agents.get(id)


func _emit_answer(decision: Decision, value: Variant) -> void:
	var agent := decision.agent
	if not agent.has_left:
		agent.action = value
		agent.is_late = false
		answered.emit(agent.id, value, decision.tick)


func _emit_invalid(decision: Decision, message: String) -> void:
	if decision.agent.has_left:
		return
	if invalid.get_connections().is_empty():
		push_error("Rollcast: agent %d, tick %d: %s" % [decision.agent.id, decision.tick, message])
	invalid.emit(decision.agent.id, decision.tick, message)


func _emit_memory_lost(agents: Array[Agent]) -> void:
	_emit_ids(memory_lost, agents, "lost their memory, and start again")


func _emit_moved(agents: Array[Agent]) -> void:
	_emit_ids(moved, agents, "were forced onto another version, and lost their memory")


func _emit_ids(event: Signal, agents: Array[Agent], what: String) -> void:
	var ids := PackedInt64Array()
	for agent in agents:
		if not agent.has_left:
			ids.append(agent.id)
	if ids.is_empty():
		return
	if event.get_connections().is_empty():
		push_warning("Rollcast: %d agents %s." % [ids.size(), what])
	event.emit(ids)


func _emit_disconnected(reason: String) -> void:
	if disconnected.get_connections().is_empty():
		push_warning("Rollcast: " + reason)
	disconnected.emit(reason)


func _fail(message: String) -> void:
	if failed.get_connections().is_empty():
		push_error("Rollcast: " + message)
	failed.emit(message)
