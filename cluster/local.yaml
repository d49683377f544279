# Worker processes on this machine, on loopback, with keys that keep other users out.
# `--workers N` does the same without a file.
kind: local
workers: 4      # left out: one for each core, 16 at most
memory: 2GB     # for each worker, which is restarted if it needs more
