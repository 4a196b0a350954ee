## What the server says about a policy, and the check of a decision against it.

const Decision := preload("decision.gd")
const Protobuf := preload("protobuf.gd")
const TensorSpec := preload("tensor_spec.gd")

const LONE_NAME := "observation"

var name: String
var version: String
var observations: Array[TensorSpec] = []
var action: TensorSpec
var action_names := PackedStringArray()
## It is null if the policy takes no mask.
var mask: TensorSpec
var state_bytes: int
var manifest: Dictionary
var max_message_bytes: int
var max_agents: int


func _init(message: Protobuf.Reader) -> void:
	name = message.text(1)
	version = message.text(2)
	for spec in message.messages(3):
		observations.append(TensorSpec.new(spec))
	action = TensorSpec.new(message.message(5))
	action_names = message.texts(6)
	if message.has(7):
		mask = TensorSpec.new(message.message(7))
	state_bytes = message.integer(10)
	manifest = JSON.parse_string(message.text(11))
	max_message_bytes = message.integer(12)
	max_agents = message.integer(13)


## An Array of bytes for each observation, and last for the mask if the policy takes one.
## If the decision does not fit the policy, it is a String that says why.
func encode_rows(decision: Decision) -> Variant:
	var given := decision.observations
	var rows: Array[PackedByteArray] = []
	for spec in observations:
		var key: Variant = spec.name
		if observations.size() == 1 and given.size() == 1:
			if spec.name == LONE_NAME or given.has(LONE_NAME):
				key = given.keys()[0]
		if not given.has(key):
			return 'The observation "%s" is missing. Found: %s.' % [spec.name, given.keys()]
		var row: Variant = spec.encode_row(given[key])
		if row is String:
			return row
		rows.append(row)
	if mask:
		var row: Variant = mask.encode_row(decision.mask) if decision.has_mask else _default_mask()
		if row is String:
			return row
		rows.append(row)
	elif decision.has_mask:
		return "The policy takes no mask."
	return rows


func _default_mask() -> Variant:
	if not manifest.get("mask_is_optional", false):
		return "The policy needs a mask, %s." % mask
	var allowed := PackedByteArray()
	allowed.resize(mask.size)
	allowed.fill(1)
	return allowed
