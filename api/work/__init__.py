"""Running jobs: the queues, the workers, and the child processes that read users' files."""
