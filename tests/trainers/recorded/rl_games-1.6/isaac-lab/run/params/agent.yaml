params:
  algo:
    name: a2c_continuous
  config:
    clip_value: true
    critic_coef: 1
    device: cpu
    device_name: cpu
    e_clip: 0.2
    entropy_coef: 0
    env_name: rlgpu
    full_experiment_name: run
    gamma: 0.99
    grad_norm: 1
    horizon_length: 4
    learning_rate: 0.001
    lr_schedule: null
    mini_epochs: 1
    minibatch_size: 4
    name: Task
    normalize_advantage: true
    normalize_input: true
    normalize_value: true
    num_actors: 1
    reward_shaper: {}
    tau: 0.95
    torch_compile: false
  env:
    clip_actions: 3.0
    clip_observations: 2.0
  model:
    name: continuous_a2c_logstd
  network:
    mlp:
      activation: elu
      initializer: &id001
        name: default
      units:
      - 6
      - 4
    name: actor_critic
    rnn:
      before_mlp: true
      concat_output: true
      layer_norm: true
      layers: 2
      name: lstm
      units: 3
    space:
      continuous:
        fixed_sigma: true
        mu_activation: None
        mu_init: *id001
        sigma_activation: None
        sigma_init: *id001
  seed: 1
