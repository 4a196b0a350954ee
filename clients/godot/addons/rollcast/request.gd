## One ActRequest: as many decisions as fit in a message.

const Agent := preload("agent.gd")
const Decision := preload("decision.gd")
const PolicyInfo := preload("policy_info.gd")
const Protobuf := preload("protobuf.gd")
const Tensors := preload("tensors.gd")
const TensorSpec := preload("tensor_spec.gd")

## The field numbers of policy.proto.
enum Field {
	POLICY = 1,
	OBSERVATIONS = 2,
	MASK = 5,
	MODE = 6,
	SEED = 7,
	STATE = 8,
	RETURN_STATE = 12,
	LEAVE = 13,
	PACKED_AGENT_IDS = 15,
	PACKED_RESET = 16,
	SKIP_INVALID = 17,
	DESCRIBE = 18,
	REWARDS = 19,
	LEAVE_REWARDS = 20,
}

# Upper bounds on what a message holds beside its tensors' elements.
const BYTES_PER_MESSAGE := 256
const BYTES_PER_TENSOR := 64
const BYTES_PER_AGENT := 27  # Its id, reset flag, seed and reward.
const BYTES_PER_ID := 10
const BYTES_PER_LEAVE := BYTES_PER_ID + 8

var decisions: Array[Decision] = []
var leave: Array[Agent]
var has_rewards := false
var return_state := false
var is_full := false

var _info: PolicyInfo
var _columns: Array[PackedByteArray] = []  # For each observation and the mask, all rows so far.
var _size := BYTES_PER_MESSAGE
var _state_width := 0


static func describe(policy: String) -> PackedByteArray:
	var message := Protobuf.Writer.new()
	message.text(Field.POLICY, policy)
	message.integer(Field.DESCRIBE, 1)
	return message.data


func _init(info: PolicyInfo, leaving: Array[Agent]) -> void:
	_info = info
	leave = leaving
	_size += leave.size() * BYTES_PER_LEAVE
	for spec in info.observations:
		_size += BYTES_PER_TENSOR + spec.name.length()


## Adds a decision with its encoded rows, unless the message would pass the server's size limit.
func add(decision: Decision, rows: Array[PackedByteArray]) -> bool:
	var size := _size + BYTES_PER_AGENT
	for row in rows:
		size += row.size()
	var agent := decision.agent
	var width := _state_width if agent.is_held else maxi(_state_width, agent.state.size())
	if size + width * (decisions.size() + 1) > _info.max_message_bytes:
		return false
	_size = size
	_state_width = width
	for column in rows.size():
		if decisions.is_empty():
			_columns.append(PackedByteArray())
		_columns[column].append_array(rows[column])
	decisions.append(decision)
	return true


## Whether these rows are as long as the others, where the policy takes any length.
func has_same_lengths(rows: Array[PackedByteArray]) -> bool:
	for column in mini(_columns.size(), _info.observations.size()):
		if _info.observations[column].size == TensorSpec.ANY_LENGTH:
			if rows[column].size() * decisions.size() != _columns[column].size():
				return false
	return true


func encode(policy: String, mode: int) -> PackedByteArray:
	var message := Protobuf.Writer.new()
	message.text(Field.POLICY, policy)
	_write_leaves(message)
	if decisions.is_empty():
		return message.data
	message.integer(Field.MODE, mode)
	message.integer(Field.RETURN_STATE, int(return_state))
	message.integer(Field.SKIP_INVALID, 1)
	_write_agents(message)
	if has_rewards:
		_write_rewards(message)
	for column in _info.observations.size():
		var spec := _info.observations[column]
		var entry := Protobuf.Writer.new()
		entry.text(1, spec.name)
		entry.bytes(2, spec.encode_tensor(_columns[column], decisions.size()))
		message.bytes(Field.OBSERVATIONS, entry.data)
	if _info.mask:
		message.bytes(Field.MASK, _info.mask.encode_tensor(_columns[-1], decisions.size()))
	if _state_width > 0:
		message.bytes(Field.STATE, _encode_state())
	return message.data


func _write_leaves(message: Protobuf.Writer) -> void:
	var ids := PackedInt64Array()
	var rewards := PackedFloat64Array()
	for agent in leave:
		ids.append(agent.id)
		rewards.append(agent.unsent_reward())
	message.integers(Field.LEAVE, ids)
	if has_rewards:
		message.bytes(Field.LEAVE_REWARDS, rewards.to_byte_array())


func _write_rewards(message: Protobuf.Writer) -> void:
	var rewards := PackedFloat64Array()
	for decision in decisions:
		rewards.append(decision.reward)
	message.bytes(Field.REWARDS, rewards.to_byte_array())


func _write_agents(message: Protobuf.Writer) -> void:
	var ids := PackedInt64Array()
	var seeds := PackedInt64Array()
	var resets := PackedByteArray()
	var has_new_agent := false
	for decision in decisions:
		var agent := decision.agent
		ids.append(agent.id)
		seeds.append(agent.random_seed)
		resets.append(int(decision.episode != agent.answered_episode))
		has_new_agent = has_new_agent or agent.answered_episode == 0
	message.bytes(Field.PACKED_AGENT_IDS, ids.to_byte_array())
	message.bytes(Field.PACKED_RESET, resets)
	if has_new_agent:
		message.integers(Field.SEED, seeds)


## An agent that the stream holds, or a new one, has a row of zeros.
func _encode_state() -> PackedByteArray:
	var zeros := PackedByteArray()
	zeros.resize(_state_width)
	zeros.fill(0)
	var rows := PackedByteArray()
	for decision in decisions:
		var state := PackedByteArray() if decision.agent.is_held else decision.agent.state
		rows.append_array(state)
		rows.append_array(zeros.slice(state.size()))
	var tensor := Protobuf.Writer.new()
	tensor.integer(1, Tensors.Type.UINT8)
	tensor.integers(2, [decisions.size(), _state_width])
	tensor.bytes(3, rows)
	return tensor.data
