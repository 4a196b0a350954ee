seed: 1
models:
  separate: false
  policy:
    class: GaussianMixin
    network:
    - name: net
      input: OBSERVATIONS
      layers:
      - 5
      - 4
      activations: elu
    output: 1.5 * tanh(ACTIONS)
  value:
    class: DeterministicMixin
    network:
    - name: net
      input: OBSERVATIONS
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
    store_separately: false
  observation_preprocessor: RunningStandardScaler
  value_preprocessor: RunningStandardScaler
  observation_preprocessor_kwargs: null
  value_preprocessor_kwargs: null
trainer:
  class: SequentialTrainer
  timesteps: 10
  close_environment_at_exit: false
