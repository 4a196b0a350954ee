"""Render jobs that run through a queue on Redis.

The manager accepts a job, a worker runs it, and the reconciler queues it again if it is lost.
"""
