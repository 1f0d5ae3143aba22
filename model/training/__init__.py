"""Code shared by all trainers: the loop, resuming, the learning-rate schedule, checkpoints, settings and devices."""
