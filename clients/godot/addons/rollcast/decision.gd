## One agent's observation, from `submit` until it is answered.

const Agent := preload("agent.gd")
const Tensors := preload("tensors.gd")

var agent: Agent
var tick: int
var episode: int
## By name, as `Tensors.copy` makes them.
var observations := {}
var mask: Variant = null
var has_mask: bool
var was_late := false
## The reward to send with it, set when it is first put in a request.
var reward := 0.0


func _init(of_agent: Agent, at_tick: int, observation: Variant, allowed: Variant) -> void:
	agent = of_agent
	tick = at_tick
	episode = agent.episode
	if observation is Dictionary:
		for key: Variant in observation:
			observations[str(key)] = Tensors.copy(observation[key])
	else:
		observations["observation"] = Tensors.copy(observation)
	has_mask = allowed != null
	if has_mask:
		mask = Tensors.copy(allowed)


## Gives the reward back, to go with the agent's next decision or its leave.
func return_reward() -> void:
	agent.due_reward += reward
	reward = 0.0
