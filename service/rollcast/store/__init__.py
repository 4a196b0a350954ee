"""The store, which holds everything that outlives a process: policies, jobs and videos."""
