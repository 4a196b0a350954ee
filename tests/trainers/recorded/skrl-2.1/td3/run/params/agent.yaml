seed: 1
models:
  separate: true
  policy:
    class: DeterministicMixin
    network:
    - name: net
      input: OBSERVATIONS
      layers:
      - 5
      - 4
      activations: elu
    output: tanh(ACTIONS)
  target_policy:
    class: DeterministicMixin
    network:
    - name: net
      input: OBSERVATIONS
      layers:
      - 5
      - 4
      activations: elu
    output: tanh(ACTIONS)
  critic_1:
    class: DeterministicMixin
    network:
    - name: net
      input: concatenate([OBSERVATIONS, ACTIONS])
      layers:
      - 5
      - 4
      activations: elu
    output: ONE
  critic_2:
    class: DeterministicMixin
    network:
    - name: net
      input: concatenate([OBSERVATIONS, ACTIONS])
      layers:
      - 5
      - 4
      activations: elu
    output: ONE
  target_critic_1:
    class: DeterministicMixin
    network:
    - name: net
      input: concatenate([OBSERVATIONS, ACTIONS])
      layers:
      - 5
      - 4
      activations: elu
    output: ONE
  target_critic_2:
    class: DeterministicMixin
    network:
    - name: net
      input: concatenate([OBSERVATIONS, ACTIONS])
      layers:
      - 5
      - 4
      activations: elu
    output: ONE
memory:
  class: RandomMemory
  memory_size: 4
agent:
  class: TD3
  experiment:
    directory: logs
    experiment_name: run
    write_interval: 0
    store_separately: false
  observation_preprocessor: RunningStandardScaler
  observation_preprocessor_kwargs: null
trainer:
  class: SequentialTrainer
  timesteps: 10
  close_environment_at_exit: false
