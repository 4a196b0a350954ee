extends SceneTree
## Plays a conformance scenario. The arguments are an address, a token, its file and perhaps a CA.

var _crowds := {}
var _cycle: Array
var _line := _empty_line(0)


## Calls a function in each physics frame, before or after the crowds poll themselves.
class Step:
	extends Node

	var _function: Callable

	func _init(function: Callable, priority: int) -> void:
		_function = function
		process_physics_priority = priority

	func _physics_process(_delta: float) -> void:
		_function.call()


func _initialize() -> void:
	var arguments := OS.get_cmdline_user_args()
	var scenario: Dictionary = JSON.parse_string(FileAccess.get_file_as_string(arguments[2]))
	for options: Dictionary in scenario.policies:
		_add_crowd(options, arguments)
	_cycle = scenario.cycle
	_apply(scenario.start)
	root.add_child(Step.new(func() -> void: _apply(_cycle[_line.tick % _cycle.size()]), 0))
	root.add_child(Step.new(_print_line, 2000))


func _add_crowd(options: Dictionary, arguments: PackedStringArray) -> void:
	var crowd := RollcastCrowd.new()
	var policy: String = options.name
	crowd.address = arguments[0]
	crowd.token = arguments[1]
	crowd.policy = policy
	crowd.mode = RollcastCrowd.Mode[options.mode.to_upper()]
	if options.keep_state != null:
		crowd.keep_state = RollcastCrowd.KeepState.ON if options.keep_state else RollcastCrowd.KeepState.OFF
	if arguments.size() > 3:
		crowd.ca_certificate = X509Certificate.new()
		crowd.ca_certificate.load(arguments[3])
	crowd.answered.connect(
		func(id: int, action: Variant, tick: int) -> void:
			var flat: Variant = [action] if action is int or action is float else action
			_line.answers.append([policy, id, tick, flat])
			_line.versions.append(crowd.version(id))
	)
	crowd.invalid.connect(
		func(id: int, tick: int, _message: String) -> void: _line.invalid.append([policy, id, tick])
	)
	crowd.memory_lost.connect(
		func(ids: PackedInt64Array) -> void:
			for id in ids:
				_line.lost.append([policy, id])
	)
	crowd.moved.connect(
		func(ids: PackedInt64Array) -> void:
			for id in ids:
				_line.moved.append([policy, id])
	)
	crowd.failed.connect(func(message: String) -> void: _line.errors.append(message))
	_crowds[policy] = crowd
	root.add_child(crowd)


func _apply(operations: Array) -> void:
	for operation: Dictionary in operations:
		var crowd: RollcastCrowd = _crowds[operation.policy]
		var id := int(operation.id)
		match operation.op:
			"spawn":
				crowd.spawn(id, int(operation.seed))
			"reset":
				crowd.reset(id)
			"leave":
				crowd.leave(id)
			"reward":
				crowd.add_reward(id, NAN if operation.reward == null else operation.reward)
			"decide":
				for numbers: Array in operation.observation.values():
					while null in numbers:
						numbers[numbers.find(null)] = NAN
				crowd.submit(id, operation.observation, operation.mask)


func _print_line() -> void:
	for crowd: RollcastCrowd in _crowds.values():
		_line.late += crowd.late
	print(JSON.stringify(_line, "", false, true))
	_line = _empty_line(_line.tick + 1)


static func _empty_line(tick: int) -> Dictionary:
	var line := {"tick": tick, "late": 0}
	for key: String in ["answers", "versions", "invalid", "lost", "moved", "errors"]:
		line[key] = []
	return line
