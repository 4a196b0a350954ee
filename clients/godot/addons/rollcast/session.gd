## Gets a crowd's decisions answered, and carries its agents' memory from one stream to the next.
##
## Its signals come in the middle of its work, so a listener must not call back into it.

signal described
signal answered(decision: Decision, action: Variant)
signal rejected(decision: Decision, message: String)
signal memory_lost(agents: Array[Agent])
signal moved(agents: Array[Agent])
signal failed(message: String)
signal connected
signal disconnected(reason: String)

enum KeepState { AUTO, ON, OFF }

const Agent := preload("agent.gd")
const Backoff := preload("backoff.gd")
const Connection := preload("connection.gd")
const Decision := preload("decision.gd")
const PolicyInfo := preload("policy_info.gd")
const Request := preload("request.gd")
const Response := preload("response.gd")

const MAX_AUTO_STATE_BYTES := 256 * 1024
const MAX_SILENT_SECONDS := 30.0
const REFRESH_MSEC := 1000
const ANSWER_BYTES_PER_AGENT := 256  # Beside its action and state: enough for why it was skipped.

var policy: String
var mode: int
var keep_state: KeepState
var connection := Connection.new()
## It is null until the server has described the policy.
var info: PolicyInfo
## By id.
var agents := {}
## The decisions that have not been sent yet, by agent, oldest first.
var queued := {}
## Whether the game has reported any reward. Until then, requests carry none.
var has_rewards := false

var _unanswered: Array[Decision] = []  # Sent before, so they go again before any in `queued`.
var _leaving: Array[Agent] = []
var _widest_state := 0  # Under a traffic split, some versions may have more than `info` says.
var _in_flight: Request
var _sent_at := 0
var _backoff := Backoff.new()
var _needs_info := true
var _is_describing := false
var _described_at := 0
var _has_reported_buffer := false
var _has_warned_uncounted := false
var _reported := {}  # The failures that have been reported since the last answer.
var _reported_breaks := {}  # Likewise, since the last socket opened.


func _init() -> void:
	connection.opened.connect(_on_opened)
	connection.broke.connect(_on_broke)
	connection.refused.connect(_fail_once)


func remove(agent: Agent) -> void:
	agent.has_left = true
	agents.erase(agent.id)
	queued.erase(agent)
	if connection.is_open:
		_leaving.append(agent)
	else:
		_warn_if_uncounted(agent)


## Every decision that has no answer yet.
func waiting() -> Array[Decision]:
	var decisions := _unanswered.duplicate()
	decisions.append_array(queued.values())
	if _in_flight:
		decisions.append_array(_in_flight.decisions)
	return decisions


## Keeps the connection going, and handles what the server has sent.
func receive() -> void:
	connection.poll()
	while connection.has_message():
		_handle(Response.new(connection.take_message()))
	if _in_flight or _is_describing:
		_check_silence()


## Sends one request with what waits, unless one is in flight.
func send() -> void:
	if not connection.is_open or _in_flight or _is_describing or _backoff.is_waiting():
		return
	_sent_at = Time.get_ticks_msec()
	if _needs_info:
		_describe()
		return
	var request := _next_request()
	if request.decisions.is_empty() and request.leave.is_empty():
		return
	request.has_rewards = has_rewards
	var state_bytes := request.decisions.size() * _state_bytes()
	request.return_state = (
		keep_state == KeepState.ON
		or (keep_state == KeepState.AUTO and state_bytes <= MAX_AUTO_STATE_BYTES)
	)
	_in_flight = request
	connection.send(request.encode(policy, mode))


func _describe() -> void:
	_is_describing = true
	_described_at = Time.get_ticks_msec()
	connection.send(Request.describe(policy))


## Keeps only the leaves of the agents that the stream holds, with all that they have earned.
func _settle_leaves() -> void:
	for decision in _unanswered:
		if decision.agent.has_left:
			decision.return_reward()
	var held: Array[Agent] = []
	for agent in _leaving:
		if agent.is_held:
			held.append(agent)
		else:
			_warn_if_uncounted(agent)
	_leaving = held


func _next_request() -> Request:
	_settle_leaves()
	@warning_ignore("integer_division")
	var max_leaving := info.max_message_bytes / (4 * Request.BYTES_PER_LEAVE)
	var request := Request.new(info, _leaving.slice(0, max_leaving))
	_leaving = _leaving.slice(max_leaving)
	if not _leaving.is_empty():  # An id must have left before it acts as another agent.
		return request
	var blocked := {}  # The agents that have an older decision, in this request or still waiting.
	var again := _unanswered
	_unanswered = []
	for decision in again:
		blocked[decision.agent] = true
		if not decision.agent.has_left and not _take(request, decision):
			_unanswered.append(decision)
	for agent: Agent in queued.keys():
		if blocked.has(agent):
			continue
		var decision: Decision = queued[agent]
		decision.reward = agent.due_reward
		agent.due_reward = 0.0
		if _take(request, decision):
			queued.erase(agent)
		else:
			decision.return_reward()
	return request


## Adds a decision to the request, or rejects it. It is false if it must wait for another request.
func _take(request: Request, decision: Decision) -> bool:
	if request.is_full:
		return false
	var rows: Variant = info.encode_rows(decision)
	if rows is String:
		_reject(decision, rows)
		# An upload may have changed the spaces. This goes beside the request, and delays nobody.
		if Time.get_ticks_msec() - _described_at > REFRESH_MSEC:
			_describe()
		return true
	if not request.has_same_lengths(rows):
		return false
	if request.add(decision, rows):
		request.is_full = request.decisions.size() >= _max_rows()
		return true
	if request.decisions.is_empty() and request.leave.is_empty():
		var limit := "the server's limit of %d bytes for a message" % info.max_message_bytes
		_reject(decision, "The observation is over %s." % limit)
		return true
	request.is_full = true
	return false


func _reject(decision: Decision, message: String) -> void:
	decision.return_reward()
	rejected.emit(decision, message)


func _state_bytes() -> int:
	return maxi(info.state_bytes, _widest_state)


## The server has a limit, and WebSocketPeer hangs up on an answer that is over its buffer.
func _max_rows() -> int:
	var answer_bytes := _state_bytes() + 8 * info.action.size + ANSWER_BYTES_PER_AGENT
	@warning_ignore("integer_division")
	return mini(info.max_agents, connection.receive_buffer_bytes / answer_bytes)


func _handle(response: Response) -> void:
	if not response.is_valid:
		_abandon("The server sent a message that is not an ActResponse.")
	elif response.is_draining:
		_hand_over(response.drained)
	elif _is_describing:
		_handle_info(response)
	elif not _in_flight:
		_abandon("The server sent an answer to no request. %s" % response.error_message)
	elif response.error_code:
		_handle_error(response)
	else:
		_handle_actions(response)


func _handle_info(response: Response) -> void:
	_is_describing = false
	if not response.info:
		_backoff.fail()
		if not response.is_retryable:
			_fail_once('Cannot use the policy "%s". %s' % [policy, response.error_message])
		return
	var is_new := info == null or info.version != response.info.version
	info = response.info
	_needs_info = false
	connection.mark_working()
	if is_new:
		described.emit()


func _handle_error(response: Response) -> void:
	var request := _in_flight
	_in_flight = null
	_leaving.append_array(request.leave)
	_backoff.fail()
	if response.is_retryable:
		_unanswered = request.decisions + _unanswered
		return
	_needs_info = true
	for decision in request.decisions:
		decision.return_reward()
	failed.emit("A request was refused, so its decisions were dropped. " + response.error_message)
	if response.error_field == "state":  # Sent again, that state would fail every later request.
		var lost: Array[Agent] = []
		for decision in request.decisions:
			if not decision.agent.is_held and not decision.agent.state.is_empty():
				lost.append(decision.agent)
		_forget(lost)


func _handle_actions(response: Response) -> void:
	var decisions := _in_flight.decisions
	var count := decisions.size()
	var sizes := [0, count]
	var has_columns := response.states.size() in sizes and response.versions.size() in sizes
	if response.actions.size() != count or not has_columns:
		_abandon("The server sent %d actions for %d agents." % [response.actions.size(), count])
		return
	_in_flight = null
	_reported.clear()
	_backoff.succeed()
	connection.mark_working()
	if response.states:
		_widest_state = maxi(_widest_state, response.states[0].size())
	if response.moved:
		_report_moved(decisions, response.moved)
	for row in count:
		var decision := decisions[row]
		if response.skipped.has(row):
			_reject(decision, response.skipped[row])
			continue
		var agent := decision.agent
		agent.is_held = true
		agent.answered_episode = decision.episode
		agent.state = response.states[row] if response.states else PackedByteArray()
		agent.version = response.versions[row] if response.versions else response.version
		answered.emit(decision, response.actions[row])
	_check_buffer()


func _report_moved(decisions: Array[Decision], ids: PackedInt64Array) -> void:
	var by_id := {}
	for decision in decisions:
		by_id[decision.agent.id] = decision.agent
	var found: Array[Agent] = []
	for id in ids:
		if by_id.has(id):
			found.append(by_id[id])
	moved.emit(found)


## A hand-over is one message with every agent's state, and the buffer cannot grow once connected.
func _check_buffer() -> void:
	var needed := agents.size() * (_state_bytes() + Request.BYTES_PER_ID) + 1024
	if needed > connection.receive_buffer_bytes and not _has_reported_buffer:
		_has_reported_buffer = true
		failed.emit(
			"A hand-over of these agents would not fit the receive buffer. "
			+ "Set receive_buffer_mib to at least %d." % ceili(needed / 1048576.0)
		)


func _check_silence() -> void:
	var seconds := (Time.get_ticks_msec() - _sent_at) / 1000.0
	if seconds <= connection.timeout:
		return
	if seconds > MAX_SILENT_SECONDS or _only_on_server().is_empty():
		connection.reconnect()
		_on_broke("The server has not answered for %.1f seconds." % seconds)


func _hand_over(states: Dictionary) -> void:
	for id: int in states:
		# An agent that is not held is another one, which has spawned under the same id since.
		if agents.has(id) and agents[id].is_held:
			agents[id].state = states[id]
	connection.reconnect(true)
	_end_stream()


func _abandon(message: String) -> void:
	_fail_once(message.strip_edges())
	connection.reconnect()
	_end_stream()


func _end_stream() -> void:
	if _in_flight:
		_unanswered = _in_flight.decisions + _unanswered
		_leaving.append_array(_in_flight.leave)
	for agent in _leaving:
		_warn_if_uncounted(agent)
	_in_flight = null
	_is_describing = false
	_leaving.clear()
	_forget(_only_on_server())
	for agent: Agent in agents.values():
		agent.is_held = false


func _only_on_server() -> Array[Agent]:
	var found: Array[Agent] = []
	for agent: Agent in agents.values():
		if agent.is_only_on_server():
			found.append(agent)
	return found


func _forget(lost: Array[Agent]) -> void:
	for agent in lost:
		agent.forget()
	if not lost.is_empty():
		memory_lost.emit(lost)


## For an agent that has left without a stream to tell.
func _warn_if_uncounted(agent: Agent) -> void:
	if has_rewards and agent.answered_episode != 0 and not _has_warned_uncounted:
		_has_warned_uncounted = true
		push_warning(
			"Rollcast: some returns may not be counted, because their agents' stream ended first."
		)


func _on_opened() -> void:
	_reported_breaks.clear()
	connected.emit()


func _on_broke(reason: String) -> void:
	if not _reported_breaks.has(reason):
		_reported_breaks[reason] = true
		disconnected.emit(reason)
	_end_stream()


## For a failure that every retry repeats.
func _fail_once(message: String) -> void:
	if not _reported.has(message):
		_reported[message] = true
		failed.emit(message)
