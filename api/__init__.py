"""The tuning service. `web` answers requests, `work` runs jobs, and `store` holds all state."""
