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
  - policy
actor:
  class_name: RNNModel
  obs_normalization: true
  rnn_type: lstm
  rnn_hidden_dim: 3
  rnn_num_layers: 2
  distribution_cfg:
    class_name: GaussianDistribution
  hidden_dims: !!python/tuple
  - 6
  - 4
  activation: swish
critic:
  class_name: RNNModel
  obs_normalization: true
  rnn_type: lstm
  rnn_hidden_dim: 3
  rnn_num_layers: 2
  hidden_dims: !!python/tuple
  - 4
  activation: tanh
