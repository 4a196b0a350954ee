extends SceneTree
## Runs every `case_` function at once, and prints what each returns for test_crowd.py to check.
## The arguments are the addresses of a real server and of a scripted one, the token, and gRPC's port.

const Backoff := preload("res://addons/rollcast/backoff.gd")
const Images := preload("res://addons/rollcast/images.gd")
const Tensors := preload("res://addons/rollcast/tensors.gd")

const MAX_SECONDS := 60

var _real := OS.get_cmdline_user_args()[0]
var _scripted := OS.get_cmdline_user_args()[1]
var _token := OS.get_cmdline_user_args()[2]
var _grpc := OS.get_cmdline_user_args()[3]
var _running := 0


## A crowd that records its signals.
class Crowd:
	extends RollcastCrowd

	var seen := {"answers": [], "invalid": [], "lost": [], "errors": [], "breaks": [], "opened": 0}

	func record() -> void:
		answered.connect(
			func(id: int, value: Variant, at: int) -> void: seen.answers.append([id, at, value])
		)
		invalid.connect(func(id: int, _at: int, why: String) -> void: seen.invalid.append([id, why]))
		memory_lost.connect(func(ids: PackedInt64Array) -> void: seen.lost.append_array(ids))
		failed.connect(func(message: String) -> void: seen.errors.append(message))
		disconnected.connect(func(reason: String) -> void: seen.breaks.append(reason))
		connected.connect(func() -> void: seen.opened += 1)

	## Waits until so many signals of this kind have come.
	func until(kind: String, count := 1) -> void:
		while seen[kind].size() < count:
			await get_tree().process_frame

	## Submits for an agent, and waits for an answer.
	func decide(id: int, observation: Variant) -> void:
		submit(id, observation)
		await until("answers", seen.answers.size() + 1)


func _initialize() -> void:
	create_timer(MAX_SECONDS).timeout.connect(quit)
	await process_frame
	for method in get_method_list():
		if method.name.begins_with("case_"):
			_run(method.name)
	while _running > 0:
		await process_frame
	await _run("alone_paused")
	quit()


func _run(method: String) -> void:
	_running += 1
	var result: Variant = await call(method)
	print(JSON.stringify({method.substr(method.find("_") + 1): result}, "", false, true))
	_running -= 1


## With one agent for each id.
func _crowd(address: String, policy: String, ids := [1]) -> Crowd:
	var crowd := Crowd.new()
	crowd.address = address
	crowd.token = _token
	crowd.policy = policy
	crowd.mode = RollcastCrowd.Mode.GREEDY
	crowd.record()
	root.add_child(crowd)
	for id: int in ids:
		crowd.spawn(id)
	return crowd


func case_bad_observations() -> Dictionary:
	var crowd := _crowd(_real, "echo", range(9))
	crowd.submit(0, [Vector2(0, 1), true, 7])
	crowd.submit(1, [1, 2, 3])
	crowd.submit(2, [1, 2, 3, NAN])
	crowd.submit(3, PackedByteArray([1, 2, 3, 4]))
	crowd.submit(4, "text")
	crowd.submit(5, [[1, 2], [3, 4]])
	crowd.submit(6, [1, 2, 3, 4], [1, 1, 1, 1])
	crowd.submit(7, {"left": [1, 2], "right": [3, 4]})
	crowd.submit(8, Image.create(2, 2, false, Image.FORMAT_L8))
	await crowd.until("invalid", 8)
	await crowd.until("answers")
	return crowd.seen


func case_bad_masks() -> Dictionary:
	var crowd := _crowd(_real, "masked", range(5))
	crowd.submit(0, [1, 2, 3, 4], [true, true, false, false])
	crowd.submit(1, [1, 2, 3, 4])
	crowd.submit(2, [1, 2, 3, 4], [1, 1])
	crowd.submit(3, [1, 2, 3, 4], [1, 1, 1, 2])
	crowd.submit(4, [1, 2, 3, 4], [0, 0, 0, 0])
	await crowd.until("invalid", 4)
	await crowd.until("answers")
	return crowd.seen


func case_optional_mask() -> Dictionary:
	var crowd := _crowd(_real, "optional", [1, 2])
	crowd.submit(1, [1, 2, 3, 4], [1, 0, 0, 0])
	crowd.submit(2, [1, 2, 3, 4])
	await crowd.until("answers", 2)
	return crowd.seen


func case_bad_calls() -> Dictionary:
	var crowd := _crowd(_real, "echo")
	var codes := [crowd.spawn(1), crowd.spawn(2, 0.5), crowd.reset(3), crowd.leave(4)]
	codes.append(crowd.submit(5, [0]))
	await crowd.decide(1, [0, 0, 1, 0])
	crowd.policy = "another"
	return crowd.seen.merged({"codes": codes.map(error_string), "policy": crowd.policy})


func case_refusals() -> Dictionary:
	var crowds := {
		"policy": _crowd(_real, "absent"),
		"address": _crowd("127.0.0.1:8000", "echo"),
		"wrong": _crowd(_real, "echo"),
		"missing": _crowd(_real, "echo"),
		"garbage": _crowd(_scripted, "garbage"),
	}
	crowds.wrong.token = "another"
	crowds.missing.token = ""
	var errors := {}
	for name: String in crowds:
		await crowds[name].until("errors")
		errors[name] = crowds[name].seen.errors
	return errors


func case_outside_the_tree() -> Dictionary:
	var crowd := Crowd.new()
	crowd.record()
	crowd.spawn(1)
	for _frame in 3:
		crowd.submit(1, [0])
	crowd.queue_free()
	return crowd.seen


func case_grpc_port() -> Dictionary:
	var crowd := _crowd(_grpc, "echo")
	await crowd.until("breaks")
	return crowd.seen


func case_web_token() -> Dictionary:
	var crowd := _crowd(_real, "echo")
	crowd._session.connection.can_set_headers = false
	await crowd.decide(1, [0, 1, 0, 0])
	return crowd.seen


func case_next_address() -> Dictionary:
	var crowd := _crowd("%s/busy, %s/act" % [_scripted, _real], "echo")
	await crowd.decide(1, [0, 1, 0, 0])
	return crowd.seen


func case_copies() -> Dictionary:
	var crowd := _crowd(_real, "echo", [1, -5])
	var numbers := PackedFloat32Array([1, 0, 0, 0])
	crowd.submit(1, numbers)
	numbers[3] = 2
	crowd.submit(-5, numbers)
	await crowd.until("answers", 2)
	return crowd.seen


func case_episodes() -> Dictionary:
	var crowd := _crowd(_real, "adder")
	await crowd.decide(1, 1)
	crowd.submit(1, 100)
	await crowd.decide(1, 2)
	crowd.submit(1, 100)
	crowd.reset(1)
	crowd.submit(1, NAN)
	await crowd.until("invalid")
	await crowd.decide(1, 4)
	crowd.leave(1)
	crowd.spawn(1)
	await crowd.decide(1, 8)
	return crowd.seen


func case_leave_in_listener() -> Dictionary:
	var crowd := _crowd(_real, "echo", [1, 2, 3])
	crowd.answered.connect(func(_id: int, _action: int, _at: int) -> void: crowd.leave(2), CONNECT_ONE_SHOT)
	for id: int in [1, 2, 3]:
		crowd.submit(id, [0, 0, 0, 1])
	await crowd.until("answers", 2)
	return crowd.seen


func case_over_max_agents() -> Dictionary:
	var crowd := _crowd(_real, "adder", range(50))
	for id in 50:
		crowd.submit(id, id)
	await crowd.until("answers", 50)
	return crowd.seen


func case_large_images() -> Dictionary:
	var crowd := _crowd(_real, "atari", range(8))
	crowd.keep_state = RollcastCrowd.KeepState.ON
	for id in 8:
		crowd.submit(id, Image.create(160, 210, true, Image.FORMAT_RGBA8))
	await crowd.until("answers", 8)
	return crowd.seen


func case_small_buffer() -> Dictionary:
	var crowd := _crowd(_real, "atari", range(60))
	crowd.receive_buffer_mib = 1
	crowd.submit(0, Image.create(160, 210, false, Image.FORMAT_RGB8))
	await crowd.until("errors")
	return crowd.seen


func case_image_layouts() -> Dictionary:
	var pixels := PackedByteArray(range(18))
	var found := {}
	for shape: Array in [[2, 3, 3], [3, 2, 3], [2, 3], [3, 2]]:
		for type: Tensors.Type in [Tensors.Type.UINT8, Tensors.Type.FLOAT32]:
			var image := Image.create_from_data(3, 2, false, Image.FORMAT_RGB8, pixels)
			var numbers: Variant = Tensors.from_bytes(Images.to_bytes(image, type, shape), type)
			found["%s%s" % [Tensors.type_name(type), shape]] = numbers
	return found


func case_integers() -> Dictionary:
	var found := {}
	for type: Tensors.Type in Tensors.INTEGERS:
		var ends := PackedInt64Array(Tensors.INTEGERS[type].slice(1))
		var bytes := Tensors.to_bytes(ends, type)
		found[Tensors.type_name(type)] = [bytes.hex_encode(), Tensors.from_bytes(bytes, type)]
	return found


func case_text() -> Dictionary:
	var crowd := _crowd(_scripted, "text", [1, 2, 3])
	crowd.submit(1, {"order": "gö", "tokens": [1, 2]})
	crowd.submit(2, {"order": "stop", "tokens": [3]})
	crowd.submit(3, {"order": "", "tokens": [4, 5]})
	await crowd.until("answers", 3)
	return crowd.seen


func case_lateness() -> Array:
	var crowd := _crowd(_scripted, "answers-once")
	var steps := [crowd.action(1)]
	await crowd.decide(1, 0)
	crowd.auto_poll = false
	var before := crowd.late
	for submits: bool in [true, false, true, true, false]:
		if submits:
			crowd.submit(1, 0)
		crowd.poll()
		steps.append([crowd.is_late(1), crowd.late - before, crowd.action(1)])
	crowd.fallback = -1
	crowd.spawn(2)
	return steps + [crowd.action(1), crowd.action(2)]


func case_overloaded() -> Dictionary:
	var crowd := _crowd(_scripted, "overloaded")
	await crowd.decide(1, 5)
	return crowd.seen


func case_refused_request() -> Dictionary:
	var crowd := _crowd(_scripted, "refuses")
	crowd.submit(1, 5)
	await crowd.until("errors")
	await crowd.decide(1, 6)
	return crowd.seen


func case_silent() -> Dictionary:
	var crowd := _crowd(_scripted, "silent")
	await crowd.decide(1, 5)
	crowd.timeout = 0.2
	crowd.submit(1, 6)
	await crowd.until("breaks")
	crowd.timeout = 5
	await crowd.until("answers", 2)
	return crowd.seen


func case_slow_with_memory() -> Dictionary:
	var crowd := _crowd(_scripted, "slow")
	crowd.keep_state = RollcastCrowd.KeepState.OFF
	await crowd.decide(1, 5)
	crowd.timeout = 0.1
	await crowd.decide(1, 6)
	return crowd.seen


func case_backoff() -> Array:
	var backoff := Backoff.new()
	var pauses := range(8).map(func(_attempt: int) -> int: return backoff.fail())
	backoff.succeed()
	return pauses + [backoff.fail()]


## It pauses the whole tree, so no other case runs meanwhile.
func alone_paused() -> Dictionary:
	var crowd := _crowd(_scripted, "drains")
	crowd.keep_state = RollcastCrowd.KeepState.OFF
	crowd.submit(1, 5)
	crowd.auto_poll = false  # Until the request has gone, so that the pause comes before its answer.
	while not crowd._session._in_flight:
		await physics_frame
		crowd.poll()
	crowd.auto_poll = true
	paused = true
	var tick := crowd.tick
	while not crowd._session.agents[1].state or not crowd._session.connection.is_open:
		await physics_frame
	var during := {"ticks": crowd.tick - tick, "answers": crowd.seen.answers.size()}
	paused = false
	await crowd.until("answers")
	await crowd.decide(1, 6)
	return crowd.seen.merged({"during": during})
