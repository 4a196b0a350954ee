num_steps_per_env: 4
save_interval: 100
clip_actions: null
algorithm:
  class_name: PPO
  num_learning_epochs: 1
  num_mini_batches: 1
  rnd_cfg: null
obs_groups:
  actor: !!python/tuple
  - policy
  critic: !!python/tuple
  - critic
actor:
  class_name: MLPModel
  obs_normalization: true
  stochastic: true
  hidden_dims: !!python/tuple
  - 6
  - 4
  activation: crelu
critic:
  class_name: MLPModel
  obs_normalization: true
  hidden_dims: !!python/tuple
  - 4
  activation: tanh
