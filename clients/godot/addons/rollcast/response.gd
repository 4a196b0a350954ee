## One ActResponse, decoded. The numbers are the field numbers of policy.proto.

const PolicyInfo := preload("policy_info.gd")
const Protobuf := preload("protobuf.gd")
const Tensors := preload("tensors.gd")

var is_valid: bool
var info: PolicyInfo
## One per row: a number, or a flat packed array.
var actions := []
## One per row, or none.
var states: Array[PackedByteArray] = []
var version: String
## One per row, or none if `version` answered them all.
var versions: PackedStringArray
## The ids of the agents that were forced onto another version.
var moved: PackedInt64Array
## The reason for each row that was skipped, by row.
var skipped := {}

var is_draining: bool
## The state of every agent that a draining stream held, by id.
var drained := {}

## The name of a gRPC status if the request was refused, or else empty.
var error_code: String
var error_message: String
var error_field: String
var is_retryable: bool


func _init(bytes: PackedByteArray) -> void:
	var message := Protobuf.Reader.new(bytes)
	is_valid = message.is_valid
	if not is_valid:
		return
	if message.has(1):
		actions = _decode_actions(message.message(1))
	states = _decode_states(message.message(4))
	version = message.text(2)
	versions = message.texts(7)
	moved = message.integers(12)
	for agent in message.messages(10):
		skipped[agent.integer(1)] = agent.text(3)
	if message.has(11):
		info = PolicyInfo.new(message.message(11))

	is_draining = message.has(8)
	for group in message.message(8).messages(1):
		var ids := group.integers(2)
		var rows := _decode_states(group.message(3))
		for row in mini(ids.size(), rows.size()):
			drained[ids[row]] = rows[row]

	var error := message.message(6)
	error_code = error.text(1)
	error_message = error.text(2)
	error_field = error.text(3)
	is_retryable = error_code == "UNAVAILABLE" or error.text(4) == "OVERLOADED"


static func _decode_actions(tensor: Protobuf.Reader) -> Array:
	var shape := tensor.integers(2)
	var numbers: Variant = Tensors.from_bytes(tensor.bytes(3), tensor.integer(1) as Tensors.Type)
	return Array(numbers) if shape.size() == 1 else _split(numbers, shape)


static func _decode_states(tensor: Protobuf.Reader) -> Array[PackedByteArray]:
	var rows: Array[PackedByteArray] = []
	rows.assign(_split(tensor.bytes(3), tensor.integers(2)))
	return rows


## A packed array for each index of the first axis.
static func _split(elements: Variant, shape: PackedInt64Array) -> Array:
	var rows := []
	if not shape.is_empty() and shape[0] > 0 and shape[0] <= elements.size():
		var width: int = elements.size() / shape[0]
		for row in shape[0]:
			rows.append(elements.slice(row * width, (row + 1) * width))
	return rows
