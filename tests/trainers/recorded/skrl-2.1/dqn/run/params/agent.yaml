seed: 1
models:
  separate: true
  q_network:
    class: DeterministicMixin
    network:
    - name: net
      input: OBSERVATIONS
      layers:
      - 5
      - 4
      activations: leaky_relu
    output: ACTIONS
  target_q_network:
    class: DeterministicMixin
    network:
    - name: net
      input: OBSERVATIONS
      layers:
      - 5
      - 4
      activations: leaky_relu
    output: ACTIONS
memory:
  class: RandomMemory
  memory_size: 4
agent:
  class: DQN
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
