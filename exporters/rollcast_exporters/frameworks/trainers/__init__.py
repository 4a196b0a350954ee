"""rsl_rl, rl_games, skrl and Tianshou: trainers that save torch state dicts."""
