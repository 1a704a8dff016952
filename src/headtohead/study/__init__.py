"""The protocol: plan, tune, select, final seeds, verdict."""
