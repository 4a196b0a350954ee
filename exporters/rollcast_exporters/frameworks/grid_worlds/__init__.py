"""Agents that read a grid and some text: rl-starter-files, BabyAI and SocialAI."""
