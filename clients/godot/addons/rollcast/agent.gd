## What a crowd knows about one agent.

var id: int
var random_seed: int
## The newest action that was delivered, or null.
var action: Variant = null
## The policy version of its last answer.
var version := ""
var is_late := false
var has_left := false

## Counts resets. A decision carries the reset flag unless the server has answered in its episode.
var episode := 1
## The episode of the last answer, or 0 while no server remembers this agent.
var answered_episode := 0
## Its memory after the last answer. It is empty while that is unknown.
var state := PackedByteArray()
## Whether the current stream has its memory.
var is_held := false

## The rewards since its last submission.
var new_reward := 0.0
## The earlier ones that are still to be sent.
var due_reward := 0.0


func _init(agent_id: int, agent_seed: int) -> void:
	id = agent_id
	random_seed = agent_seed


## Whether its memory would end with the current stream.
func is_only_on_server() -> bool:
	return answered_episode != 0 and state.is_empty()


func unsent_reward() -> float:
	return due_reward + new_reward


## Makes its next decision start a new episode.
func forget() -> void:
	answered_episode = 0
	state = PackedByteArray()
