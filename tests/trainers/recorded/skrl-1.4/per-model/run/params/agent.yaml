seed: 1
models:
  separate: true
  policy:
    class: CategoricalMixin
    network:
    - name: net
      input: STATES
      layers:
      - 5
      - 4
      activations:
      - tanh
      - relu
    output: ACTIONS
  value:
    class: DeterministicMixin
    network:
    - name: net
      input: STATES
      layers:
      - 5
      - 4
      activations: elu
    output: ONE
memory:
  class: RandomMemory
  memory_size: 4
agent:
  class: PPO
  experiment:
    directory: logs
    experiment_name: run
    write_interval: 0
    store_separately: true
  state_preprocessor: RunningStandardScaler
  value_preprocessor: RunningStandardScaler
  state_preprocessor_kwargs: null
  value_preprocessor_kwargs: null
trainer:
  class: SequentialTrainer
  timesteps: 10
  close_environment_at_exit: false
