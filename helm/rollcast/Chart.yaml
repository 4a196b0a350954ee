apiVersion: v2
name: rollcast
description: Serves the actions of trained reinforcement-learning policies, and renders their episodes
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.27.0-0"
