num_steps_per_env: 4
save_interval: 100
clip_actions: 0.7
algorithm:
  class_name: PPO
  num_learning_epochs: 1
  num_mini_batches: 1
obs_groups:
  policy: !!python/tuple
  - policy
  critic: !!python/tuple
  - policy
policy:
  class_name: ActorCriticRecurrent
  actor_hidden_dims:
  - 6
  - 4
  critic_hidden_dims:
  - 4
  activation: elu
  actor_obs_normalization: true
  critic_obs_normalization: true
  rnn_type: gru
  rnn_hidden_dim: 3
  rnn_num_layers: 2
  state_dependent_std: true
  noise_std_type: log
