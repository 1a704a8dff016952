"""Running jobs through Hydra's launchers.

The command (`local`, `slurm`) hands batches to a child process (`host`), where Hydra's launcher
starts each `worker`. The study's folder alone says how a job ended.
"""
