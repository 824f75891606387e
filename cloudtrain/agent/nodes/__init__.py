"""One job on several machines.

The first node leads: it merges the logs, gathers the others' files and says how the job ended. So
to `status`, `logs`, `fetch` and the backups it is the machine, with or without a client.
"""
