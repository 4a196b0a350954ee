"""Render jobs: their specification, their queue and the workers that run them."""
