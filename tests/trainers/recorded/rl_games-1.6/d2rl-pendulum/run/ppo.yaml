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
    env_name: Pendulum-v1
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
  model:
    name: continuous_a2c_logstd
  network:
    mlp:
      activation: elu
      d2rl: true
      initializer: &id001
        name: default
      units:
      - 6
      - 5
      - 4
    name: actor_critic
    normalization: layer_norm
    space:
      continuous:
        fixed_sigma: false
        mu_activation: tanh
        mu_init: *id001
        sigma_activation: None
        sigma_init: *id001
  seed: 1
