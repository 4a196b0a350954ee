"""Policies, job records and videos: everything that outlives a process."""
