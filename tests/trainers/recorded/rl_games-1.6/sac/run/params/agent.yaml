params:
  algo:
    name: sac
  config:
    actor_lr: 0.01
    alpha_lr: 0.01
    batch_size: 4
    clip_value: true
    critic_coef: 1
    critic_lr: 0.01
    critic_tau: 0.005
    device: cpu
    device_name: cpu
    e_clip: 0.2
    entropy_coef: 0
    env_name: rlgpu
    full_experiment_name: run
    gamma: 0.99
    grad_norm: 1
    horizon_length: 4
    init_alpha: 1
    learnable_temperature: true
    learning_rate: 0.001
    lr_schedule: null
    mini_epochs: 1
    minibatch_size: 4
    name: Task
    normalize_advantage: true
    normalize_input: true
    normalize_value: true
    num_actors: 1
    num_warmup_steps: 1
    replay_buffer_size: 8
    reward_shaper: {}
    tau: 0.95
    torch_compile: false
  model:
    name: soft_actor_critic
  network:
    log_std_bounds:
    - -5
    - 2
    mlp:
      activation: elu
      initializer: &id001
        name: default
      units:
      - 6
      - 4
    name: soft_actor_critic
    separate: true
    space:
      continuous:
        fixed_sigma: true
        mu_activation: None
        mu_init: *id001
        sigma_activation: None
        sigma_init: *id001
  seed: 1
